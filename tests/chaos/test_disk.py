"""The disk-full fault fills only the tmpfs that the run has mounted."""

import shutil

import pytest
from chaos.disk import SmallDisk


def test_a_directory_that_is_not_a_mount_point_is_rejected(tmp_path):
    with pytest.raises(ValueError, match="is not a mount point"):
        SmallDisk(tmp_path, shutil.disk_usage(tmp_path).total)
