from boxcar.server.env_folder import EnvFolder


def test_only_a_folder_that_can_be_no_other_tritons_is_found(tmp_path):
    (tmp_path / "python_env_before").mkdir()
    search = EnvFolder(tmp_path)
    assert search.find() is None
    (tmp_path / "python_env_aaaaaa").mkdir()
    assert search.find() == tmp_path / "python_env_aaaaaa"
    (tmp_path / "python_env_bbbbbb").mkdir()
    assert search.find() is None
