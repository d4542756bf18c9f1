from boxcar.core.cores import cgroup_quotas


def test_cgroup_quotas(tmp_path):
    files = {
        "self": "0::/pod/box\n4:cpu,cpuacct:/\n3:memory:/\n",
        "pod/cpu.max": "250000 100000\n",
        "pod/box/cpu.max": "max 100000\n",
        "cpu/cpu.cfs_quota_us": "400000\n",
        "cpu/cpu.cfs_period_us": "100000\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(cgroup_quotas(tmp_path / "self", tmp_path)) == [2.5, 4]
