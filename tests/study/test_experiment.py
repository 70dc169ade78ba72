import ctrs
from ctrs.experiments import sampling


def test_sampling_experiment_findings_match_table(monkeypatch):
    shock = sampling._PROBLEMS[1]._replace(checkpoints=range(400, 601, 200))
    wave = sampling._PROBLEMS[2]._replace(checkpoints=range(160, 161))
    monkeypatch.setattr(sampling, "_PROBLEMS", [shock, wave])
    table, figure, findings = ctrs.experiments.run("sampling")
    last = table.groupby("problem", sort=False).last()
    assert list(last["low-fidelity trials"] + [20, 10] * last["high-fidelity trials"]) == [600, 160]
    assert (last["study error"] < 0.45 * last["even error"]).all()
    assert f"{last['high-fidelity trials'].iloc[0]} high-fidelity trials" in findings[0]
    drawn = [len(points.get_offsets()) for points in figure.axes[0].collections]
    assert drawn == list(last.iloc[0][["low-fidelity trials", "high-fidelity trials"]])
