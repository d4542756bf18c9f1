import pytest

import boxcar
from boxcar.backends.gpus.survey import survey
from boxcar.server.gpu import pick_gpus
from boxcar.server.settings import ServerSettings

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


def picked(found, asked):
    return pick_gpus(found, ServerSettings.of({"gpu": asked}).gpu)


def pick_gpu(found, asked):
    (gpu,) = picked(found, asked)
    return gpu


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


@pytest.mark.parametrize(
    ("asked", "expected"), [("1, 0,", [L4, T4]), ("ALL", [T4, L4]), ([0, 0], [T4])]
)
def test_several_gpus(asked, expected, machine):
    assert [gpu.uuid for gpu in picked(machine(PLAIN), asked)] == expected


@pytest.mark.parametrize("asked", ["0-1", "cuda:0", "all,1", "-1", ""])
def test_other_names_for_gpus_are_refused(asked):
    with pytest.raises(boxcar.UsageError, match="like 0,1, or all"):
        ServerSettings.of({"gpu": asked})


def test_a_slice_goes_with_no_other_gpu(machine):
    found = machine(MIG._replace(devices=[MIG.devices[0], PLAIN.devices[0], *MIG.devices[1:]]))
    with pytest.raises(boxcar.ServerError, match="GPU 0 is cut into MIG slices"):
        picked(found, "all")


@pytest.fixture
def in_the_image(monkeypatch):
    monkeypatch.setattr("boxcar.backends.gpus.requirements.native_triton", lambda: "tritonserver")
    monkeypatch.setenv("CUDA_VERSION", "13.2.1")


def test_a_gpu_that_is_too_old_for_the_image_is_left_out(machine, in_the_image):
    found = machine(machines.OLD._replace(driver="580.65.06"))
    assert [gpu.uuid for gpu in picked(found, "all")] == [T4]
    with pytest.raises(boxcar.ServerError, match=r"V100\) has compute capability 7\.0.*TRITON_TAG"):
        picked(found, 0)


def test_a_driver_that_is_too_old_for_the_image_is_named(machine, in_the_image):
    with pytest.raises(boxcar.ServerError, match=r"driver is 570\.86\.15.*needs 580") as refusal:
        picked(machine(PLAIN, cuda={"version": 12080}), None)
    assert "Container Toolkit" not in str(refusal.value)


def test_the_images_own_driver_library_makes_up_for_an_old_driver(machine, in_the_image):
    assert uuids(machine(PLAIN, cuda={"version": 13020})) == [T4, L4]


@pytest.mark.parametrize(("cudnn", "count"), [("9.29.0.40", 1), ("9.10.2.21", 2)])
def test_newer_cudnns_leave_out_volta(cudnn, count, machine, tmp_path, monkeypatch):
    (record := tmp_path / f"nvidia_cudnn_cu12-{cudnn}.dist-info").mkdir()
    (record / "METADATA").write_text(f"Name: nvidia-cudnn-cu12\nVersion: {cudnn}\n")
    monkeypatch.syspath_prepend(tmp_path)
    found = machine(machines.OLD)
    assert len(found.gpus) == count
    assert count == 2 or "pip install 'nvidia-cudnn-cu12<9.11'" in found.too_old[0]
