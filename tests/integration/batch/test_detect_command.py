import csv
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from benchmarks.fixtures.harness import BOXCAR, Served
from benchmarks.fixtures.traffic import wait_for

from boxcar.vision.video.reader import open_video
from boxcar.vision.video.writer import VideoWriter

from tests.support import tiny_models as tiny
from tests.support.in_process import error_line, run
from tests.support.scenes import SQUARES, encoded, scene


@pytest.fixture
def detect(server, tmp_path):
    return lambda *arguments, **options: run(
        "detect", "--url", server.url, *arguments, cwd=tmp_path, **options
    )


def save(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        scene().save(root / name)


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_video(path, frames):
    writer = VideoWriter(path, 256, 256)
    for number in range(frames):
        writer.add(np.asarray(scene(squares=SQUARES[: number % 3])), number / 10)
    writer.finish()


def test_table_and_json(detect, photo):
    assert detect(photo.name, "--classes", "Blue").stdout.split() == [
        *("photo.png", "(256x256):", "1", "object"),
        *("label", "score", "x1", "y1", "x2", "y2"),
        *("blue", "0.70", "128", "128", "192", "192"),
    ]
    (record,) = json.loads(detect("-", "--json", input=photo.read_bytes(), text=False).stdout)
    assert [found["label"] for found in record["detections"]] == ["red", "blue"]


def test_inputs(detect, tmp_path):
    save(tmp_path, "a/1.png", "a/b/2.JPG", "a/._3.png", "c/[4].png", "c/5.png", "d/6 é.png")
    (tmp_path / "a/notes.txt").write_text("not an image")
    (tmp_path / "link.png").symlink_to("a/1.png")
    done = detect(
        "a", "./a/1.png", "link.png", "c/[4].png", "c/*", "-", "--json", input="d/6 é.png\r\n"
    )
    assert [record["file"] for record in json.loads(done.stdout)] == [
        "a/1.png",
        "a/b/2.JPG",
        "c/[4].png",
        "c/5.png",
        "d/6 é.png",
    ]
    assert "no images at" in error_line(detect("z*.jpg"), 2)
    assert "nearest class is 'blue'" in error_line(detect("a", "--classes=bleu"), 2)


def test_every_output_and_a_failure_among_them(detect, tmp_path):
    save(tmp_path, "in/a/x.png", "in/b/x.png", "in/b/x.gif")
    (tmp_path / "in/a/broken.jpg").write_bytes(b"\xff\xd8\xff\xe0")
    outputs = "--jsonl o/r.jsonl --csv o/r.csv --coco o/r.json "
    outputs += "--output-dir o/each --annotate o/drawn --metrics o/m.json"
    done = detect("in", "in/gone.png", *outputs.split(), "--warmup=3")
    assert (done.returncode, done.stdout) == (1, "")
    out = tmp_path / "o"
    errors = {
        Path(record["file"]).name: record.get("error", "") for record in lines(out / "r.jsonl")
    }
    assert "truncated" in errors["broken.jpg"] and "No such file" in errors["gone.png"]
    assert len(list(csv.DictReader((out / "r.csv").open(encoding="utf-8-sig")))) == 3 * 2 + 2
    coco = json.loads((out / "r.json").read_text())
    assert (len(coco["images"]), coco["annotations"][1]["bbox"]) == (3, [128, 128, 64, 64])
    assert coco["categories"][coco["annotations"][1]["category_id"]]["name"] == "blue"
    assert len(list((out / "each").rglob("*.json"))) == 5
    drawn = sorted(str(path.relative_to(out / "drawn")) for path in (out / "drawn").rglob("*.*"))
    assert drawn == ["a/x.png", "b/x.gif.jpg", "b/x.png"]
    metrics = json.loads((out / "m.json").read_text())
    assert (metrics["succeeded"], metrics["failed"]) == (3, 2)
    assert (
        0
        < metrics["latency_ms"]["p50"]
        <= metrics["latency_ms"]["p99"]
        <= metrics["latency_ms"]["max"]
    )


@pytest.mark.parametrize(
    "flags", ["--annotate .", "--csv photo.png", "--jsonl data", "--jsonl a --csv a"]
)
def test_no_input_is_overwritten(flags, detect, photo):
    photo.with_name("data").hardlink_to(photo)
    before = photo.read_bytes()
    error_line(detect(photo.name, *flags.split()), 2)
    assert photo.read_bytes() == before


def test_formulas_stay_text(triton, tmp_path):
    save(tmp_path, "=1+1.png")
    with Served(
        tiny.ultralytics(tmp_path / "m.onnx", ["=cmd()", "b", '@x,"y']), "--backend=onnxruntime"
    ) as served:
        run("detect", "=1+1.png", "--url", served.url, "--csv=r.csv", cwd=tmp_path)
    rows = csv.DictReader((tmp_path / "r.csv").open(encoding="utf-8-sig"))
    assert [(row["file"], row["label"]) for row in rows] == [
        ("'=1+1.png", "'=cmd()"),
        ("'=1+1.png", "'@x,\"y"),
    ]


def test_video(detect, tmp_path):
    write_video(tmp_path / "clip.mp4", 12)
    (tmp_path / "cut.mp4").write_bytes((tmp_path / "clip.mp4").read_bytes()[:900])
    assert detect("clip.mp4", "cut.mp4", "--jsonl=r.jsonl", "--annotate=drawn").returncode == 1
    *frames, failure = lines(tmp_path / "r.jsonl")
    assert [(r["frame"], r["time"], len(r["detections"])) for r in frames] == [
        (n, n / 10, n % 3) for n in range(12)
    ]
    assert "video cannot be read" in failure["error"]
    with open_video(str(tmp_path / "drawn/clip.mp4")) as video:
        drawn = list(video.recorded_frames())
    assert [frame.time for frame in drawn] == [n / 10 for n in range(12)]
    assert drawn[2].frame.pixels()[118:124, 130:150].mean() > 110  # a label, over grey of 90


def many_files(root, count):
    (root / "in").mkdir()
    for number in range(count):
        (root / f"in/{number}.png").write_bytes(encoded(scene(200 + number % 90)))
    write_video(root / "in/3.mp4", 60)


def test_a_killed_run_resumes_to_the_same_results(detect, server, tmp_path):
    many_files(tmp_path, 500)

    def outputs(name):
        return [f"--{kind}={name}.{kind}" for kind in ("jsonl", "csv", "coco")]

    detect("in", *outputs("whole"))
    part = tmp_path / "part.jsonl"
    for enough in (100, 250):  # the second is inside the video
        command = [
            *BOXCAR,
            "detect",
            "in",
            f"--url={server.url}",
            "--concurrency=1",
            "--resume",
            *outputs("part"),
        ]
        with subprocess.Popen(command, cwd=tmp_path) as process:
            wait_for(lambda: part.exists() and part.read_text().count("\n") > enough)  # noqa: B023
            process.kill()
    assert part.read_text().count("\n") < 560
    with (tmp_path / ".part.jsonl.boxcar-journal").open("a") as journal:
        journal.write('{"file": "in/torn')
    assert "other settings" in error_line(
        detect("in", "--resume", "--iou=0.1", *outputs("part")), 2
    )
    assert "done earlier" in detect("in", "--resume", *outputs("part")).stderr
    for kind in ("jsonl", "csv", "coco"):
        assert (tmp_path / f"part.{kind}").read_text() == (tmp_path / f"whole.{kind}").read_text()


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("scheme", "victim"), [("url", "tritonserver"), ("grpc_url", "detect_postprocess")]
)
def test_a_server_restart_loses_no_image(scheme, victim, triton, tiny_repository, tmp_path):
    many_files(tmp_path, 600)
    out = tmp_path / "r.jsonl"
    with Served("--repository", tiny_repository) as served:
        command = [*BOXCAR, "detect", "in", f"--url={getattr(served, scheme)}", f"--jsonl={out}"]
        with subprocess.Popen(command, cwd=tmp_path) as process:
            wait_for(lambda: out.exists() and out.stat().st_size)
            served.process_of(victim).kill()
        assert process.returncode == 0
        assert "is serving again" in served.log
    assert (
        len({(record["file"], record.get("frame")) for record in lines(out)})
        == len(lines(out))
        == 660
    )


def test_tiles_find_what_the_whole_image_cannot(detect, tmp_path):
    box = (832, 448, 864, 480)
    scene(1088, 896, [("green", 255, box)]).save(tmp_path / "large.png")
    assert json.loads(detect("large.png", "--json").stdout)[0]["detections"] == []
    (found,) = json.loads(detect("large.png", "--json", "--tile=128").stdout)[0]["detections"]
    assert (found["label"], found["box"]) == ("green", list(box))


@pytest.mark.thorough
def test_tiles_keep_to_the_built_defaults(triton, tiny_model, tmp_path):
    squares = [("red", 255, (0, 0, 32, 32)), ("green", 200, (352, 352, 384, 384))]
    scene(416, 416, squares).save(tmp_path / "large.png")
    with Served(tiny_model, "--max-detections=1", "--backend=onnxruntime") as served:
        done = run("detect", tmp_path / "large.png", "--json", "--tile=128", "--url", served.url)
    assert [found["label"] for found in json.loads(done.stdout)[0]["detections"]] == ["red"]
