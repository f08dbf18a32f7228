"""How well declared GPUs are kept busy, and how fast triage is. Usage: scaling.py [NAME...]"""

import json
import shutil
import sys

import onnx.parser
from measuring import HERE, RIG, in_turn, jobs_in, measure, run_chosen, suite, text_model, verdict, with_rig

sys.path.append(str(RIG))
from isolated import ISOLATED, QUIET_RAY


def zoo(folder, models, seconds):
    (folder / "zoo").mkdir(exist_ok=True)
    for index in range(models):
        graph = f"g (float[4] x) => (float[4] y) <float k = {{{index}}}> {{ y = Add (x, k) }}"
        onnx.save(
            onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}'), folder / f"zoo/{index}.onnx"
        )
    target = {"backend": "rig", "vendor": "nvidia", "options": {"sleep": seconds, "diary": str(folder / "diary")}}
    return suite(folder, "fleet", {"gpu": target}, path="zoo")


def devices(folder):
    command = zoo(folder, 32, 2)
    times = in_turn(1, one=lambda: measure(command, env=with_rig(1)), four=lambda: measure(command, env=with_rig(4)))
    yield verdict("32 models of 2 s, one device's time over four's", times["one"] / times["four"], least=3.5)


def busy_share(folder, error, seconds_to_compile=0, **keys):
    """Runs a night on a simulated GPU. The share is of the time from the first run's start to the last one's end."""
    options = {"diary": str(folder / "diary"), "error": error, "compile": seconds_to_compile}
    target = {"backend": "simulated", "vendor": "nvidia", "options": options}
    (folder / "diary").unlink(missing_ok=True)
    command = suite(folder, "busy", {"gpu": target}, sweep={"points": "all"}, **keys)
    measure(command, env=with_rig(1) | {"PYTHONPATH": HERE / "simulated"})
    runs = sorted(tuple(map(float, line.split())) for line in (folder / "diary").read_text().splitlines())
    return sum(end - start for start, end in runs) / (runs[-1][1] - runs[0][0])


def scaling_model(side, name="g"):
    inputs = f"float[{side}, 1] x, float[1, {side}] k, float[n] unused"
    return f"{name} ({inputs}) => (float[{side}, {side}] y) {{ y = Mul (x, k) }}"


def busy(folder):
    """Two batches of 10 ms jobs, whose outputs have 4 MiB."""
    keys = {"path": text_model(folder, scaling_model(1024)), "dims": {"n": {"min": 1, "max": 512}}}
    for what, error in {"in the last digits": 2**-22, "that must be measured": 2**-20}.items():
        shutil.rmtree(folder / "cache", ignore_errors=True)
        for night in ("first", "second"):
            share = busy_share(folder, error, **keys)
            yield verdict(f"a GPU's busy share on the {night} night, with an error {what}", share, least=0.9)


def compiling(folder):
    """Twelve models that each compile for 2 s, and then have 250 jobs of 10 ms, whose outputs have 256 KiB."""
    (folder / "zoo").mkdir()
    for number in range(12):
        text = f'<ir_version: 8, opset_import: ["" : 17]> {scaling_model(256, f"g{number}")}'
        onnx.save(onnx.parser.parse_model(text), folder / f"zoo/{number}.onnx")
    for night in ("first", "second"):
        share = busy_share(folder, 2**-20, 2, path="zoo", dims={"n": {"min": 1, "max": 250}})
        yield verdict(f"a GPU's busy share on the {night} night of models that compile", share, least=0.9)


def on_cluster(folder, models, seconds):
    """On two nodes of four GPUs. Returns the driver's processor seconds."""
    variables = with_rig(4) | QUIET_RAY | {"SUITERUN_CACHE_DIR": str(folder / "nodes")}
    done = measure([*ISOLATED, sys.executable, HERE / "on_cluster.py", *zoo(folder, models, seconds)], env=variables)
    return float(done.output.rpartition("driver seconds: ")[2].split()[0])


def ray(folder):
    """From the first batch's start to the last one's end."""
    on_cluster(folder, 480, 1)
    events = [json.loads(line) for line in (folder / "diary").read_text().splitlines()]
    starts, ends = (
        [event["at"] for event in events if event["event"] == kind and event["graph"] == "g"]
        for kind in ("start", "end")
    )
    share = (sum(ends) - sum(starts)) / 8 / (max(ends) - min(starts))
    yield verdict("the share of time that 8 GPUs were busy", share, least=0.85)


def driver(folder):
    """Each batch has a model of its own and a reference task, and no work to do. Planning and reports count."""
    few, many = (on_cluster(folder, models, 0) for models in (400, 2400))
    print(f"  with its start-up: {few / 0.4:.1f} ms over 400 batches, {many / 2.4:.1f} ms over 2,400")
    yield verdict("the driver's processor ms for a further batch", (many - few) / 2, 3.3)


def triage(folder):
    nodes = "\n".join(f"[n{n}] t{n + 1} = {'Sin' if n % 2 else 'Neg'} (t{n})" for n in range(200))
    model = text_model(folder, f"g (float[batch, 8] t0) => (float[batch, 8] t200) {{ {nodes} }}")
    target = {"backend": "rig", "options": {"wrong_node": "n137", "wrong_from": 23}}
    command = suite(folder, "planted", {"rig": target}, triage=True, path=model, dims={"batch": {"min": 1, "max": 64}})
    taken = measure(command, statuses=(1,), env=with_rig())
    print(" ", jobs_in(folder / "planted")[-1]["triage"]["summary"])
    yield verdict("seconds to run and narrow a fault in 200 nodes", taken.seconds, 30)


def large_triage(folder):
    """ONNX Runtime's wrong fusion of a Transpose and a MatMul, among 20,000 other nodes."""
    nodes = [f"t{n + 1} = {'Sin' if n % 2 else 'Neg'} (t{n})" for n in range(20_000)]
    nodes[13_700] = "[turn] u = Transpose <perm = [1, 0]> (t13700) [product] m = MatMul (u, v) t13701 = Add (t13700, m)"
    graph = f"g (float[4, 2] t0) => (float[4, 2] t20000) <float[4] v = {{1, 2, 3, 4}}> {{ {' '.join(nodes)} }}"
    measure(suite(folder, "large", triage=True, path=text_model(folder, graph)), statuses=(1,))
    found = jobs_in(folder / "large")[0]["triage"]
    assert found["nodes"] == ["turn", "product"], found["summary"]
    yield verdict("seconds to narrow a fault in 20,000 nodes", found["seconds"], 60)


if __name__ == "__main__":
    run_chosen(devices, busy, compiling, ray, driver, triage, large_triage)
