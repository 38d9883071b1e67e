import os

import pytest

import lasc_torch as lt
from lasc_torch.backends import registry
from tests.cli.helpers import SMALL, facts, lasc, refusal, write_table


def test_a_table_with_relative_paths_fits_as_the_folders_do(model, stripes, tmp_path):
    paths, labels = lt.class_folders(stripes / "train")
    rows = [(label, os.path.relpath(path, tmp_path), "x") for path, label in zip(paths, labels, strict=True)]
    table = write_table(tmp_path / "train.csv", ["direction", "photo", "note"], rows)
    lasc("fit", table, "-o", tmp_path / "model", *SMALL, "--label-column", "direction")
    assert (
        lt.load(tmp_path / "model").decision_function(paths) == lt.load(model).decision_function(paths)
    ).all()


def test_cross_validation_alone_writes_nothing(stripes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = facts("fit", stripes / "train", *SMALL, "--cv", 3)
    assert (found["cv_accuracy"], found["cv_folds"]) == (1, [1, 1, 1])
    assert not list(tmp_path.iterdir())
    assert "--cv" in lasc("fit", stripes / "train", code=2).stderr


def test_cross_validation_keeps_named_groups_together(stripes, tmp_path):
    rows = [
        (path, label, int(path.stem) % 2)
        for path, label in zip(*lt.class_folders(stripes / "train"), strict=True)
    ]
    table = write_table(tmp_path / "train.csv", ["path", "label", "site"], rows)
    assert "which is 2" in refusal("fit", table, *SMALL, "--cv", 3, "--group-column", "site")
    found = facts("fit", table, *SMALL, "--cv", 2, "--group-column", "site")
    assert found["cv_accuracy"] == 1
    assert found["cv_interval_95"][0] < 0.5


def test_a_dictionary_brings_its_image_settings_unless_flags_change_them(stripes, tmp_path):
    words, model = tmp_path / "words", tmp_path / "model"
    settings = ("--max-size", 48, "--value-range", "10,240", "--bands", 0)
    lasc("fit", stripes / "train", "--unlabelled", "-o", words, *SMALL, *settings)
    for flags, max_size in [((), 48), (("--max-size", 640), 640)]:
        lasc("fit", stripes / "train", "--dictionary", words, "-o", model, *flags)
        found = facts("info", model)
        assert (found["max_size"], found["value_range"], found["bands"]) == (max_size, [10, 240], [0])


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        ("--dictionary {model} --stride 8 --no-whiten", 1, "drop --whiten, --stride"),
        ("--dictionary {model} --max-samples 100", 0, "--max-samples has no effect"),
        ("--dictionary {model} --unlabelled -C 1", 0, "-C has no effect"),
        ("--unlabelled --cv 2", 1, "need labels"),
        ("--layer layer2", 1, "go with --backbone"),
        ("--group-column site", 1, "--group-column has no use"),
        ("--value-range 5", 1, "two numbers"),
        ("--bands red", 1, "whole numbers"),
        ("--backend fast", 2, "must be one of"),
    ],
)
def test_no_flag_is_ignored_in_silence(flags, code, message, model, stripes, tmp_path):
    words = flags.format(model=model).split()
    assert message in lasc("fit", stripes / "train", "-o", tmp_path / "model", *words, code=code).stderr


def test_a_backend_holds_for_a_whole_command_and_is_not_saved(stripes, tmp_path, monkeypatch):
    wanted = set()
    choose = registry.backend_for

    def recording(job, name="auto"):
        wanted.add(registry.resolved(name))
        return choose(job, name)

    monkeypatch.setattr(registry, "backend_for", recording)
    lasc("fit", stripes / "train", "-o", tmp_path / "model", *SMALL, "--backend", "torch")
    assert wanted == {"torch"}
    assert registry.resolved("auto") == lt.load(tmp_path / "model").encoder_.backend == "auto"


def test_a_backend_wins_over_the_one_that_a_model_was_saved_with(model, stripes, tmp_path, monkeypatch):
    monkeypatch.setitem(
        registry.BACKENDS, "absent", registry.Backend("absent", conditions=(lambda job: "no",))
    )
    tied = lt.load(model)
    tied.features_.backend = tied.encoder_.backend = "torch"
    lt.save(tied, tmp_path / "model")
    assert "cannot run: no" in refusal("predict", tmp_path / "model", stripes / "test", "--backend", "absent")


def test_the_compact_preset_from_fit_to_info_and_as_another_model_s_dictionary(stripes, tmp_path):
    found = facts("fit", stripes / "train", "-o", tmp_path / "model", "--preset", "compact", "--bin-sizes", 4)
    assert set(found["shares"]) <= {"upright", "turned"}
    assert facts("evaluate", tmp_path / "model", stripes / "test", "--backend", "torch")["accuracy"] == 1
    described = facts("info", tmp_path / "model")
    assert (described["preset"], described["code_size"]) == ("compact", found["code_size"])
    assert described["features_sift"]["features"]["bin_sizes"] == [4]
    assert described["encoder_upright"]["class"] == "SymmetricLASC"

    lasc("fit", stripes / "test", "-o", tmp_path / "second", "--dictionary", tmp_path / "model")
    first, second = (lt.load(tmp_path / name) for name in ("model", "second"))
    assert first.features_["sift"].features.settings().items() >= {"bin_sizes": (4,), "stride": 8}.items()
    assert second.encoder_.encoders[0].dictionary.bases.equal(first.encoder_.encoders[0].dictionary.bases)


def test_position_takes_the_place_of_the_pyramid(stripes, tmp_path):
    flags = ("--size", 4, "--subspace-dim", 8, "--bin-sizes", 4, "--position", 0.25)
    assert facts("fit", stripes / "train", "-o", tmp_path / "model", *flags)["code_size"] == 4 * 2 * 8
    assert lt.load(tmp_path / "model").features_.weight == 0.25


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--preset", "small"), "--preset must be"),
        (("--preset", "compact", "--size", 8), "drop --size"),
        (("--preset", "compact", "--backbone", "resnet18"), "drop --backbone"),
        (("--preset", "deep", "--stride", 8), "drop --stride"),
        (("--preset", "deep", "--position", 1), "drop --position"),
        (("--preset", "compact", "--dictionary", "words"), "drop --preset"),
    ],
)
def test_flags_that_a_preset_would_pass_over_are_refused(flags, message, stripes, tmp_path):
    assert message in refusal("fit", stripes / "train", "-o", tmp_path / "model", *flags)
