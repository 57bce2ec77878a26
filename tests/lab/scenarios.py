"""The faults and the healthy runs. The rates suit a 135M model on one CPU core."""
import time
from dataclasses import dataclass
from typing import Callable

VLLM, LLAMACPP = "run-vllm", "run-llamacpp"

# Each fault changes one of these flags, and a remedy that names the flag restores its value here.
AMPLE = {
    VLLM: {"--max-num-seqs": 64, "--num-gpu-blocks-override": 1400, "--enable-prefix-caching": True,
           "--max-num-queued-reqs": 2000},
    LLAMACPP: {"--parallel": 16, "--ctx-size": 8192, "--threads": 1},
}
FEW_SLOTS = {"--max-num-seqs": 3}
NO_PREFIX_CACHE = {"--enable-prefix-caching": False}


@dataclass
class Scenario:
    name: str
    launcher: str
    # The flags that differ from the ample ones.
    fault: dict
    # Sends the traffic. It is called with the rig, and with whether the remedy has been applied.
    play: Callable
    # The kind of incident that must be found, with its limit or cause. None means that nothing may be found.
    verdict: str | None = None
    # Kinds of incident that the scenario causes on the side.
    also: tuple = ()
    # The engine starts with the ample flags, and `play` restarts it with the faulty ones.
    starts_ample: bool = False
    # For a fault that no flag causes: the words of the remedy that `play` follows the second time.
    action: str | None = None
    replicas: int = 1
    # The recording begins before the engine is started.
    records_start: bool = False

    @property
    def flags(self):
        return AMPLE[self.launcher] | self.fault

    @property
    def flags_at_start(self):
        return AMPLE[self.launcher] if self.starts_ample else self.flags

    @property
    def has_remedy(self):
        """Says whether the lab can apply the remedy. It cannot add hardware or mend a crash."""
        return self.verdict not in (None, "restart") and bool(self.fault or self.action)


def after_light_load(options):
    def play(rig, _remedied):
        rig.send("--rate 0.25 --seconds 12 --prompt-words 10 30", phase="light")
        rig.send(options)
    return play


def traffic(options):
    return lambda rig, _remedied: rig.send(options)


def idle(_rig, _remedied):
    time.sleep(45)


def bursts(rig, _remedied):
    for _ in range(3):
        rig.send("--burst 12 --rate 0 --seconds 28")


def freeze(rig, _remedied):
    rig.send("--rate 0.4 --seconds 15", phase="light")
    rig.begin_sending("--burst 2 --rate 0.15 --seconds 75 --max-tokens 40 60")
    time.sleep(3)
    rig.engines[0].freeze(70)
    rig.wait_for_answers()


def shared_prefix(rig, remedied):
    options = "--style shared --prefix-words 400 --prompt-words 5 20 --max-tokens 4 8 --rate 0.6 --seconds 80"
    rig.send(options, phase="baseline")
    if not remedied:
        rig.run(VLLM, AMPLE[VLLM] | NO_PREFIX_CACHE)
    rig.send(options)


def refused_bursts(rig, _remedied):
    rig.send("--rate 0.4 --seconds 15", phase="light")
    for _ in range(3):
        rig.send("--burst 24 --rate 0.3 --seconds 20 --prompt-words 5 20 --max-tokens 8 16")


def crash_loop(rig, _remedied):
    for _ in range(4):
        rig.begin_sending("--burst 1 --rate 0.15 --seconds 20")
        time.sleep(20)
        rig.engines[0].kill()
        time.sleep(6)
        rig.engines[0].start()
    rig.send("--burst 1 --rate 0.15 --seconds 15")


def starve(rig, remedied):
    lengths = "--prompt-words 5 20 --max-tokens 30 50"
    for replica in (0, 1):
        rig.begin_sending(f"--burst 1 --rate 0.15 --seconds 30 {lengths}", replica, phase="light")
    rig.wait_for_answers()
    for replica in (0, 1 if remedied else 0):
        rig.begin_sending(f"--burst 3 --rate 0.24 --seconds 130 {lengths}", replica)
    rig.wait_for_answers()


# Scenarios that need the same engine are next to each other, so that it is started once.
SCENARIOS = [
    Scenario("first-start", VLLM, FEW_SLOTS, traffic("--rate 0.3 --seconds 20"), records_start=True),
    Scenario("slots-long-answers", VLLM, FEW_SLOTS,
             after_light_load("--burst 24 --rate 0.5 --seconds 55 --prompt-words 10 40 --max-tokens 50 80"),
             "saturation: slots"),
    Scenario("slots-short-answers", VLLM, FEW_SLOTS,
             after_light_load("--burst 90 --rate 4.2 --seconds 58 --style shared --prefix-words 10 "
                              "--prompt-words 1 3 --max-tokens 3 7"),
             "saturation: slots"),
    Scenario("bursty", VLLM, FEW_SLOTS, bursts),
    Scenario("light", VLLM, {}, traffic("--rate 0.2 --seconds 60")),
    Scenario("idle", VLLM, {}, idle),
    Scenario("overload-long-prompts", VLLM, {},
             after_light_load("--burst 36 --rate 1 --seconds 55 --prompt-words 300 500 --max-tokens 2 6"),
             "saturation: compute"),
    Scenario("overload-full-batch", VLLM, {},
             after_light_load("--burst 130 --rate 2.8 --seconds 55 --prompt-words 10 60 --max-tokens 10 40"),
             "saturation: compute"),
    Scenario("frozen", VLLM, {}, freeze, "stall"),
    Scenario("prefix-cache-off", VLLM, NO_PREFIX_CACHE, shared_prefix, "cache_collapse", also=("down",),
             starts_ample=True),
    Scenario("kv-cache-small", VLLM, {"--num-gpu-blocks-override": 34},
             after_light_load("--burst 14 --rate 0.3 --seconds 45 --prompt-words 100 200 --max-tokens 60 100"),
             "kv_pressure"),
    Scenario("server-errors", VLLM, {"--max-num-queued-reqs": 8}, refused_bursts, "errors: refusals"),
    Scenario("llamacpp-slots", LLAMACPP, {"--parallel": 1},
             after_light_load("--burst 12 --rate 0.15 --seconds 45 --prompt-words 5 20 --max-tokens 60 100"),
             "saturation: slots"),
    Scenario("llamacpp-light", LLAMACPP, {"--parallel": 2}, traffic("--rate 0.2 --seconds 60")),
    Scenario("crash-loop", LLAMACPP, {"--parallel": 2}, crash_loop, "restart"),
    Scenario("starved-replica", LLAMACPP, {"--parallel": 1}, starve, "imbalance: routing", action="routing",
             replicas=2),
]
