"""What must work alike through ssh, Slurm and Ray."""

from tests.support.environments import Environment
from tests.support.machine import CARDS
from tests.support.wheels import tree

# The variables of a simulated machine.
NARROW_THIRD_CARD = {"SIM_GPUS": ";".join([CARDS["H100"]] * 3)}
NARROW_THIRD_CARD |= {f"SIM_GPU{index}": f"width={width} max_width=16" for index, width in enumerate((16, 16, 8))}


def slow_card(condition):
    """Variables for `with_cupy`: a step seems to take a hundredth of a second, and twice that where this holds."""
    clock = f"steps, start = [0], time.perf_counter(); step = 0.02 if {condition} else 0.01"
    return {"BEFORE": f"{clock}; time.perf_counter = lambda: start + steps[0] * step", "EACH_STEP": "steps[0] += 1"}


def with_xgboost(env):
    """A miniature, which is judged as a CUDA build and cannot train."""
    files = {"xgboost/__init__.py": "", "xgboost/lib/libxgboost.so": {"kernels": "sm_90"}}
    return env.add("numpy", "2.0", {"numpy.py": ""}).add("xgboost", "3.0.0", files)


def assert_new_abilities(client, folder, *where):
    """`where` selects one machine that has NARROW_THIRD_CARD."""
    env = with_xgboost(Environment(folder / "trees"))
    report = client.doctor(env, *where)
    assert report["gpus"][2]["health"]["link_width"] == 8 and report["verdict"] == "ready", report.text
    assert [(card["index"], card["how"]) for card in report["odd_cards"]] == [(2, "narrower")]
    assert [build["name"] for build in report["builds"]] == ["xgboost"]
    strict = client.ongpu("doctor", "--python", env, "--strict", *where)
    assert strict.returncode == 1 and "x8, against x16" in strict.stdout
    tried = client.report("verify", "--python", env, *where)
    assert "module 'xgboost' has no attribute '__version__'" in tried.text

    needy = Environment(folder / "search")
    needy.add("faiss-cpu", "1.12.0", {"faiss/__init__.py": "", "faiss/_swigfaiss.so": {}})
    before = tree(needy.prefix)
    plan = client.ongpu("fix", "--python", needy, "--dry-run", *where)
    assert "faiss-gpu" in plan.stdout and tree(needy.prefix) == before, plan.stdout + plan.stderr
