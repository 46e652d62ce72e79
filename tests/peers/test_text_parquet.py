"""Files as pyarrow, pandas and datasets write them give the same prompts as JSON Lines."""

import datetime
import decimal
import json

import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from datasets import Dataset, DatasetDict

from programs import run
from test_text_templates import byte_tokenizer
from text_support import DATA_PROBE, loaded_rows, write_rows

VERL_KEYS = {"label_key": "reward_model.ground_truth"}
VERL_ROWS = [
    {
        "data_source": "sums",
        "prompt": [{"role": "user", "content": f'Add é, "{index}"\nand \\frac12.'}],
        "reward_model": {"style": "rule", "ground_truth": str(index)},
        "extra_info": {"split": "train", "index": index, "weights": [0.5, 2.0]},
    }
    for index in range(1500)
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    byte_tokenizer(folder, [])
    (folder / "chat_template.jinja").write_text("{{ messages | tojson }}")
    return folder


@pytest.mark.parametrize("compression", ["none", "snappy", "gzip", "zstd", "lz4", "brotli"])
def test_verl_parquet_in_many_row_groups(model, tmp_path, compression):
    pq.write_table(pa.Table.from_pylist(VERL_ROWS), tmp_path / "a.parquet", compression=compression, row_group_size=70)
    found = loaded_rows(model, "prompts", tmp_path / "a.parquet", **VERL_KEYS)
    assert found == loaded_rows(model, "prompts", write_rows(tmp_path / "a.jsonl", VERL_ROWS), **VERL_KEYS)
    assert [(json.loads(row["text"]), row["label"]) for row in found] == [
        (row["prompt"], row["reward_model"]["ground_truth"]) for row in VERL_ROWS
    ]


def test_what_pandas_and_datasets_write(model, tmp_path):
    rows = [{"prompt": 'a, "b";\nc é', "label": 9007199254740993}, {"prompt": "d", "label": 0}]
    frame = pd.DataFrame(rows)
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_csv(tmp_path / "a.csv.gz")
    frame.to_csv(tmp_path / "b.csv", sep=";", encoding="utf-8-sig", lineterminator="\r\n", index=False)
    frame.to_csv(tmp_path / "a.tsv", sep="\t", encoding="utf-16", index=False)
    frame.to_json(tmp_path / "a.json", orient="records", indent=2)
    Dataset.from_list(rows).to_parquet(tmp_path / "b.parquet")
    Dataset.from_list(rows).to_json(tmp_path / "b.json")
    expected = loaded_rows(model, "prompts", write_rows(tmp_path / "a.jsonl", rows))
    assert [row["label"] for row in expected] == ["9007199254740993", "0"]
    assert loaded_rows(model, "prompts", tmp_path / "*") == expected * 8


def test_what_save_to_disk_writes(model, tmp_path):
    DatasetDict(train=Dataset.from_list(VERL_ROWS)).save_to_disk(tmp_path / "saved", num_shards={"train": 3})
    pyarrow.feather.write_feather(pa.Table.from_pylist(VERL_ROWS), tmp_path / "a.arrow")
    expected = loaded_rows(model, "prompts", write_rows(tmp_path / "a.jsonl", VERL_ROWS), **VERL_KEYS)
    for source in ("saved/train", "a.arrow"):
        assert loaded_rows(model, "prompts", tmp_path / source, **VERL_KEYS) == expected
    assert "saved/train" in run(DATA_PROBE, model, "prompts", "{}", tmp_path / "saved", status=2).stderr


def test_column_types(model, tmp_path):
    columns = {
        "prompt": pa.array(["a"], pa.large_string()).dictionary_encode(),
        "label": pa.array([18.0]),
        "single": pa.array([0.1], pa.float32()),
        "missing": pa.array([float("nan")]),
        "huge": pa.array([2**64 - 1], pa.uint64()),
        "small": pa.array([-3], pa.int8()),
        "flag": pa.array([True]),
        "exact": pa.array([decimal.Decimal("1.50")]),
        "day": pa.array([datetime.date(2024, 2, 1)]),
        "image_hash": pa.array([b"\xff\xd8"]),
        "view": pa.array(["v"], pa.string_view()),
        "map": pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int32())),
        "json": pa.array(['{"a": [1]}'], pa.json_()),
        "list_view": pa.array([[1, 2]], pa.list_view(pa.int32())),
        "calls": pa.array([[{"a": 1}, {"b": [[2], None]}]]),
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    [row] = loaded_rows(model, "prompts", tmp_path / "a.parquet", chat_template=False)
    assert (row["text"], row["label"]) == ("a", "18.0")
    values = [0.1, None, 2**64 - 1, -3, True, "1.50", "2024-02-01", None, "v", {"k": 1}, {"a": [1]}, [1, 2]]
    assert list(json.loads(row["columns"]).values()) == [*values, [{"a": 1}, {"b": [[2], None]}]]


@pytest.mark.parametrize("column", ["image", "img", "image_bytes"])
def test_a_binary_image_makes_a_row_bad(model, tmp_path, column):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"prompt": ["a", "b"], "label": [1, 2], column: [None, b"\x89PNG\r\n"]}), path)
    assert f"row 2: '{column}' holds image data" in run(DATA_PROBE, model, "prompts", "{}", path, status=2).stderr


def test_bad_rows_and_damage_are_named(model, tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"prompt": ["a", "b"], "label": [1, None]}), path)
    assert "a.parquet, row 2: the label is null" in run(DATA_PROBE, model, "prompts", "{}", path, status=2).stderr
    path.write_bytes(path.read_bytes()[:-20])
    assert "cut short" in run(DATA_PROBE, model, "prompts", "{}", path, status=2).stderr
