import csv
from pathlib import Path

import pytest

import minidet as md
from minidet.training.comparison import Comparison

QUICK = {"epochs": 1, "size": 64, "batch": 8, "width": 4}


def ending_at(*figures):
    return [[{"epoch": 1, "seconds": 1}, {"epoch": 2, "seconds": 2, "map50": x, "map50_95": x / 2}] for x in figures]


def test_the_table_has_means_spreads_and_welchs_interval(tmp_path):
    comparison = Comparison({"baseline": ending_at(10, 12, 14), "=a|$b^$": ending_at(15, 17, 19)})
    # Both deviations are 2, so the standard error is √(8/3), with 4 degrees of freedom: t = 2.776.
    assert comparison.gain("=a|$b^$", "map50") == pytest.approx((5, 2.776 * (8 / 3) ** 0.5), abs=1e-3)
    comparison.save(tmp_path)
    table = (tmp_path / "table.md").read_text("utf-8")
    assert "12.0 ± 2.0" in table and "+5.0 ± 4.5" in table and r"=a\|$b^$" in table
    with (tmp_path / "runs.csv").open(newline="") as file:
        assert list(csv.reader(file))[-1] == ["'=a|$b^$", "2", "2", "2", "19", "9.5"]


def test_an_ablation_trains_each_variant_and_carries_on(minidet, few_faces):
    command = ["ablate", few_faces, "--model", "yolov5-tiny", "--variant", "se=true", "box_loss=eiou", "--out", "a"]
    command += ["--epochs", 1, "--size", 64, "--batch", 8, "--set", "width=4"]
    assert minidet(*command, "--seeds", 1)[0] == 0
    first = Path("a/baseline/seed-0/last.safetensors").stat().st_mtime_ns
    status, out, _ = minidet(*command, "--seeds", 2)
    assert status == 0 and out == Path("a/table.md").read_text("utf-8") and "| se=true box_loss=eiou | 2 " in out
    assert Path("a/baseline/seed-0/last.safetensors").stat().st_mtime_ns == first

    alone = md.train(few_faces, "yolov5-tiny", "alone", seed=1, se=True, box_loss="eiou", **QUICK)
    assert Path("a/1-se-true-box-loss-eiou/seed-1/best.safetensors").read_bytes() == alone.weights.read_bytes()
    status, _, err = minidet(*command, "--set", "lr=0.1")
    assert status == 1 and "with another lr" in err
    status, _, err = minidet(*command, "--set", "source_size=128")  # the usual one, which is then not fitted
    assert status == 1 and "with another source_size" in err


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"box_los": "eiou"}, "did you mean 'box_loss'"),
        ({"box_loss": "eio"}, "did you mean 'eiou'"),
        ({"model": "ssd-tin"}, "unknown model"),
        ({"epochs": 5}, "same epochs"),
        ({"minutes": 5}, "leave out minutes"),
    ],
)
def test_a_mistake_in_any_variant_is_found_before_training(few_faces, tmp_path, changes, message):
    with pytest.raises(md.InputError, match=message):
        md.ablate(few_faces, "yolov5-tiny", {"fine": {"se": True}, "wrong": changes}, tmp_path / "a", **QUICK)
    assert not (tmp_path / "a").exists()
