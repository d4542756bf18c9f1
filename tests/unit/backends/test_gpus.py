import pytest

import boxcar
from boxcar.backends.gpus.survey import survey
from boxcar.server.gpu import pick_gpu

from tests.support import gpu_machines as machines
from tests.support.gpu_machines import A100, JETSON, L4, LARGE_SLICE, MIG, PLAIN, SMALL_SLICE, T4


@pytest.fixture
def machine(tmp_path, monkeypatch, program):
    def install(kind=None, cuda=None, **variables):
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)
        variables |= machines.libcuda(tmp_path, program("gcc"), **cuda or {"status": 100})
        variables |= machines.libnvml(tmp_path, kind) if kind else {}
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return survey()

    return install


def uuids(found):
    return [gpu.uuid for gpu in found.gpus]


def test_the_gpu_with_most_free_memory_is_chosen(machine):
    found = machine(PLAIN)
    assert (pick_gpu(found, None).uuid, pick_gpu(found, 0).uuid) == (L4, T4)
    with pytest.raises(boxcar.ServerError, match=r"no GPU 7.* 1 \(NVIDIA L4\)"):
        pick_gpu(found, 7)


@pytest.mark.parametrize(
    ("visible", "expected"),
    [
        ("1,0", [L4, T4]),
        ("1, GPU-a", [L4, T4]),
        ("0,7,1", [T4]),  # CUDA stops at the first name that it does not know
        ("GPU-", []),
        ("-1", []),
        ("", []),
    ],
)
def test_visible_devices_are_read_as_cuda_reads_them(visible, expected, machine):
    found = machine(PLAIN, CUDA_VISIBLE_DEVICES=visible, CUDA_DEVICE_ORDER="PCI_BUS_ID")
    assert uuids(found) == expected
    assert bool(expected) or "hides every GPU" in found.problem


def test_cuda_numbers_different_gpus_fastest_first(machine):
    found = machine(PLAIN, cuda={"uuid_byte": 0xBB}, CUDA_VISIBLE_DEVICES="0")
    assert [(gpu.number, gpu.uuid) for gpu in found.gpus] == [(1, L4)]


def test_numbers_are_never_guessed_for_different_gpus(machine):
    found = machine(PLAIN, CUDA_VISIBLE_DEVICES="0")
    assert not found.gpus and "CUDA_DEVICE_ORDER=PCI_BUS_ID" in found.problem


def test_a_sliced_gpu_is_used_by_its_largest_slice(machine):
    gpu = pick_gpu(machine(MIG), 0)
    assert gpu.environment == {"CUDA_VISIBLE_DEVICES": LARGE_SLICE}
    assert str(gpu) == "NVIDIA A100-SXM4-40GB MIG 3g.20gb, with 19930 of 19968 MiB free"


@pytest.mark.parametrize("visible", [SMALL_SLICE, "MIG-1", A100, "0"])
def test_a_slice_can_be_named(visible, machine):
    assert uuids(machine(MIG, CUDA_VISIBLE_DEVICES=visible)) == [SMALL_SLICE]


def test_a_jetson_gives_no_uuid_and_no_figures(machine):
    gpu = pick_gpu(machine(JETSON), None)
    assert (str(gpu), gpu.driver, gpu.used_mib) == ("Orin (nvgpu)", "", None)
    assert gpu.environment == {"CUDA_VISIBLE_DEVICES": "0"}


def test_without_nvml_the_driver_is_asked(machine):
    (gpu,) = machine(cuda={"name": "Orin"}).gpus
    assert (str(gpu), gpu.driver) == ("Orin, with 8192 MiB", "for CUDA 11.4")


def test_a_broken_driver_is_named(machine):
    with pytest.raises(boxcar.ServerError, match=r"version mismatch.*CUDA_ERROR_NO_DEVICE"):
        pick_gpu(machine(machines.MISMATCHED), None)
