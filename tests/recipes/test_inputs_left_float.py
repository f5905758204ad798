import bitmill
from bitmill.lowbit import input_choice
from support.experiments import train


def test_a_run_whose_inputs_prove_unsafe_to_round_finishes_and_exports_without_them(monkeypatch):
    monkeypatch.setattr(input_choice, "_FEWEST_MULTIPLICATIONS", 0)
    source = train(model="mlp-200-200", epochs=1)["run_dir"]
    rounded = []
    for seed, harm in enumerate((1e9, -1.0)):
        monkeypatch.setattr(input_choice, "_MOST_HARM_BY_LINEAR", harm)
        recipe = {"name": "post-training", "bits": 8, "calibration_images": 32}
        summary = train(model="mlp-200-200", recipe=recipe, init_from=source, seed=seed)
        assert bitmill.export(summary["run_dir"], "m.safetensors")["check"]["largest_difference"] == 0
        rounded.append(sum("7-bit inputs" in line for line in summary["layers"]))
    assert rounded == [1, 0]
