"""`ctrs.save` replaces only files that may be replaced."""

import pytest

import ctrs


def test_save_rejects_journal(tmp_path):
    path = tmp_path / "study.db"
    study = ctrs.Study([(0, 1)], [1], 5, path=path)
    study.add([0.5], 1.0)
    content = path.read_bytes()
    for model in (study, ctrs.RLS()):
        with pytest.raises(ValueError, match="journal"):
            ctrs.save(model, path)
    assert path.read_bytes() == content


def test_save_rejects_read_only_file(tmp_path):
    path = tmp_path / "model.ctrs"
    ctrs.save(ctrs.RLS(order=3), path)
    content = path.read_bytes()
    path.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"):
        ctrs.save(ctrs.RLS(order=4), path)
    assert path.read_bytes() == content
    assert list(tmp_path.iterdir()) == [path]
