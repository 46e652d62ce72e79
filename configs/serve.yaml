# A server for the Tinker SDK: troupe serve configs/serve.yaml. See docs/tinker.md.
run:
  dir: ../runs/serve
  kind: serve
model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct
