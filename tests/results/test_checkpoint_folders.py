import pytest

from manyt5.files.errors import UserError
from manyt5.files.storage import write_json
from manyt5.results.checkpoint_folders import CheckpointFolders


def test_retention_keeps_the_last_the_best_and_the_milestones(tmp_path):
    folders = CheckpointFolders(tmp_path)
    for step, loss in {1: 3.0, 2: 1.0, 3: None, 4: None, 5: 2.0, 6: None, 7: 1.5}.items():
        write_json(folders.folder(step) / "manifest.json", {"validation_loss": loss})
        folders.apply_retention(keep_last=2, milestones=[4])
    assert folders.steps() == [2, 4, 6, 7]
    assert len(list(folders.folder(0).parent.iterdir())) == 4


def test_a_later_release_s_checkpoint_is_not_taken_for_a_damaged_one(tmp_path):
    folders = CheckpointFolders(tmp_path)
    write_json(folders.folder(1) / "manifest.json", {"format_version": 99})
    with pytest.raises(UserError, match="upgrade manyt5"):
        folders.manifest(1)
