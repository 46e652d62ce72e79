"""Times llama.cpp through its C API, with the prompt computed once. It is fed a fixed token, and draws none."""

import json
import sys

import llama_cpp as api

from workers.timing import report_warm_time


def main() -> None:
    job = json.load(sys.stdin)
    prompt, sequences = job["prompt"], job["sequences"]
    api.llama_backend_init()
    model = api.llama_model_load_from_file(job["converted"].encode(), api.llama_model_default_params())
    settings = api.llama_context_default_params()
    settings.n_ctx, settings.n_seq_max = sequences * (len(prompt) + job["new_tokens"]), sequences
    settings.n_threads = settings.n_threads_batch = job["threads"]
    settings.flash_attn_type, settings.kv_unified = int("flash" in job["flags"]), "unified" in job["flags"]
    settings.type_k = settings.type_v = api.GGML_TYPE_F32 if job["bits"] == 32 else api.GGML_TYPE_F16
    context = api.llama_init_from_model(model, settings)
    memory, batch = api.llama_get_memory(context), api.llama_batch_init(max(len(prompt), sequences), 0, 1)

    def decode(rows: list[tuple[int, int, int]], outputs: int) -> None:
        """A row is a token, its position and its sequence. The last rows give logits."""
        batch.n_tokens = len(rows)
        for row, (token, position, sequence) in enumerate(rows):
            batch.token[row], batch.pos[row], batch.n_seq_id[row], batch.seq_id[row][0] = token, position, 1, sequence
            batch.logits[row] = row >= len(rows) - outputs
        if api.llama_decode(context, batch) != 0:
            sys.exit("llama_decode failed")
        api.llama_synchronize(context)

    def sample(new_tokens: int) -> int:
        api.llama_memory_clear(memory, False)
        decode([(token, position, 0) for position, token in enumerate(prompt)], 1)
        for sequence in range(1, sequences):
            api.llama_memory_seq_cp(memory, 0, sequence, -1, -1)
        for position in range(len(prompt), len(prompt) + new_tokens - 1):
            decode([(prompt[-1], position, sequence) for sequence in range(sequences)], sequences)
        return int(sequences * new_tokens)

    report_warm_time(sample, job["new_tokens"])


if __name__ == "__main__":
    main()
