import os
import subprocess
import sys
from dataclasses import replace
from unittest.mock import Mock, call

import numpy as np
import pytest
from helpers import compute_relative_error

from epgnet import EPG, Pulse, Recipe, Sequence, Surrogate, train
from epgnet.surrogate.model import Model
from epgnet.surrogate.training import loop, pipeline
from epgnet.surrogate.training.trainer import Trainer

pytestmark = pytest.mark.slow

SHORT_RECIPE = Recipe(signals=64, test_signals=20, pulses=60, steps=30, long_share=0.1)


def test_train_fine_tunes_for_a_new_pulse(tmp_path):
    pulse = Pulse(np.hanning(34)[1:-1], 3, 2.5)
    surrogate = train(pulse, tmp_path / "network.npz", recipe=replace(SHORT_RECIPE, signals=400, steps=400))
    assert [file.name for file in tmp_path.iterdir()] == ["network.npz"]
    assert "test NRMSE" in repr(surrogate)
    sequence = Sequence(np.linspace(10, 60, 60), 10, 3, 20, pulse=pulse)
    expected = EPG().simulate(sequence, 900, 80).signal
    before = Surrogate().simulate(sequence.replace(pulse=Pulse.gaussian()), 900, 80).signal
    after = Surrogate.load(tmp_path / "network.npz").simulate(sequence, 900, 80).signal
    assert compute_relative_error(after, expected) < 0.02 < compute_relative_error(before, expected)
    with pytest.raises(ValueError, match="differs from the one that this network learned"):
        surrogate.simulate(sequence.replace(pulse=Pulse.sinc()), 900, 80)


def test_train_learns_a_complex_pulse_from_scratch_at_any_width(tmp_path):
    pulse = Pulse([1 - 1j, 2, 1j], 1, 0.4)
    recipe = Recipe.preset("scratch", signals=300, test_signals=20, pulses=150, steps=600)
    sequence = Sequence(np.linspace(10, 50, 150), 10, 3, pulse=pulse)
    actual = train(pulse, tmp_path / "network.npz", 12, recipe).unchecked().simulate(sequence, 900, 80).signal
    assert actual.dtype == np.complex64
    assert compute_relative_error(actual, EPG().simulate(sequence, 900, 80).signal) < 0.1


def test_train_resumes_an_interrupted_run_to_the_same_weights(tmp_path, monkeypatch):
    pulse = Pulse.sinc()
    expected = train(pulse, tmp_path / "uninterrupted.npz", recipe=SHORT_RECIPE).model(pulse).weights
    update_weights = Trainer.update_weights
    call_count = 0

    def interrupt_once(*arguments):
        nonlocal call_count
        call_count += 1
        if call_count == 13:
            raise KeyboardInterrupt
        return update_weights(*arguments)

    monkeypatch.setattr(Trainer, "update_weights", interrupt_once)
    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        train(pulse, tmp_path / "interrupted.npz", recipe=SHORT_RECIPE)
    with pytest.raises(ValueError, match="unfinished run with other arguments"):
        train(pulse, tmp_path / "interrupted.npz", recipe=SHORT_RECIPE, seed=1)
    actual = train(pulse, tmp_path / "interrupted.npz", recipe=SHORT_RECIPE).model(pulse).weights
    assert call_count == SHORT_RECIPE.steps + 1
    for actual_array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_array, expected_array)


def test_train_reads_start_once_and_inherits_its_weights_and_history(tmp_path, monkeypatch):
    pulse = Pulse.sinc()
    start = tmp_path / "start.npz"
    parent = Surrogate().model(Pulse.gaussian())
    parent.save(start)
    load_model = Mock(wraps=Model.load)
    monkeypatch.setattr(Model, "load", load_model)
    recipe = replace(SHORT_RECIPE, steps=1, learning_rate=0)
    child = train(pulse, tmp_path / "network.npz", recipe=recipe, start=start).model(pulse)
    assert load_model.call_args_list.count(call(start)) == 1
    assert child.training["command"].splitlines()[:-1] == parent.training["command"].splitlines()
    for actual_array, expected_array in zip(child.weights, parent.weights, strict=True):
        np.testing.assert_array_equal(actual_array, expected_array)


def test_train_with_the_paper_recipe_restricts_the_domain(tmp_path, lobes):
    recipe = Recipe.preset("paper", signals=20, test_signals=5, pulses=30, steps=3)
    assert (recipe.optimizer, recipe.loss, recipe.batch) == ("adam", "mae", 200)
    surrogate = train(Pulse.gaussian(), tmp_path / "paper.npz", recipe=recipe)
    assert surrogate.unchecked().simulate(lobes, 900, 80).signal.shape == (300,)
    with pytest.raises(ValueError, match="off EPG"):  # three steps leave the weights almost random
        surrogate.simulate(lobes, 900, 80)
    with pytest.raises(ValueError, match="tr_ms"):
        surrogate.simulate(lobes.repeated(2, 1000), 900, 80)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"path": "nowhere/network.npz"}, "path = 'nowhere"),
        ({"size": "huge"}, "size = 'huge'"),
        ({"size": 20, "recipe": "fine_tune"}, "recipe='scratch'"),
        ({"start": "old.npz", "recipe": "scratch"}, "needs a recipe that fine-tunes"),
        ({"recipe": "best"}, "recipe = 'best'"),
        ({"pulse": Pulse([1], 30, 2)}, "lasts 30 ms"),
    ],
)
def test_train_rejects_invalid_arguments_before_generating_examples(tmp_path, monkeypatch, change, message):
    monkeypatch.setattr(loop, "generate", None)
    monkeypatch.setattr(pipeline, "generate", None)
    with pytest.raises(ValueError, match=message):
        train(**{"pulse": Pulse.sinc(), "path": tmp_path / "network.npz"} | change)


@pytest.mark.parametrize("missing_module", ["keras", "tensorflow"])
def test_train_command_names_the_missing_extra_before_generating_examples(tmp_path, missing_module):
    arguments = ["train", "sinc", "-o", "network.npz"]
    code = (
        f"import sys, epgnet.cli; sys.modules[{missing_module!r}] = None; "
        f"sys.exit(epgnet.cli.main({arguments}))"
    )
    environment = os.environ | {"EPGNET_CACHE": str(tmp_path), "KERAS_BACKEND": "tensorflow"}
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1
    assert "'.[train]'" in result.stderr
    assert not list(tmp_path.iterdir())
