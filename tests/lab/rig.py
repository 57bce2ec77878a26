"""Starts real engines, sends them traffic and records them."""
import os
import signal
import subprocess
import time
import urllib.request
from pathlib import Path

START_TIMEOUT_S = 400


class Engine:
    """One engine process, started by a launcher with the given flags."""

    def __init__(self, rig, launcher, port, flags):
        self.rig, self.launcher, self.port, self.flags = rig, launcher, port, flags
        self.url = f"http://127.0.0.1:{port}"
        self.process = None

    def start(self):
        arguments = []
        for flag, value in self.flags.items():
            if value is True:
                arguments.append(flag)
            elif value is False:
                arguments.append(flag.replace("--", "--no-", 1))
            else:
                arguments += [flag, str(value)]
        command = [self.rig.tools / self.launcher, self.rig.cache, str(self.port), *arguments]
        with open(self.rig.out / f"engine-{self.port}.log", "ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, process_group=0)
        deadline = time.monotonic() + START_TIMEOUT_S
        while not self.answers():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise SystemExit(f"{self.launcher} did not start; see {self.rig.out}/engine-{self.port}.log")
            time.sleep(0.5)

    def answers(self):
        try:
            return urllib.request.urlopen(self.url + "/metrics", timeout=5).status == 200
        except OSError:
            return False

    def kill(self):
        if self.process:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process = None

    def freeze(self, seconds):
        """Stops vLLM's engine process, while its API server goes on answering scrapes."""
        pid = self.process.pid
        children = [int(child) for task in Path(f"/proc/{pid}/task").iterdir()
                    for child in (task / "children").read_text().split()]
        for child in children:
            os.kill(child, signal.SIGSTOP)
        time.sleep(seconds)
        for child in children:
            os.kill(child, signal.SIGCONT)


class Rig:
    """The engines that are running, and the recording that is being made."""

    def __init__(self, tools, cache, out, inferscope, port):
        self.tools, self.cache, self.out, self.inferscope, self.port = tools, cache, out, inferscope, port
        self.engines, self.recorders, self.senders = [], [], []
        self.folder = None

    def run(self, launcher, flags, replicas=1):
        """Starts these engines, unless the same ones are running already."""
        if [(engine.launcher, engine.flags) for engine in self.engines] != [(launcher, flags)] * replicas:
            self.stop_engines()
            self.engines = [Engine(self, launcher, self.port + index, flags) for index in range(replicas)]
            for engine in self.engines:
                engine.start()

    def record(self, replicas=1):
        for index in range(replicas):
            self.recorders.append(subprocess.Popen(
                [self.inferscope, "record", f"127.0.0.1:{self.port + index}", "--interval", "1s", "--for", "1h",
                 "--out", self.folder / f"{index}.jsonl.gz"], stderr=subprocess.DEVNULL))
        time.sleep(2)

    def begin_sending(self, options, replica=0, phase="main"):
        """The seed depends only on how many senders came before, so a scenario repeats its traffic."""
        seed = 1 + 10 * len(self.senders)
        self.senders.append(subprocess.Popen(
            [self.tools / "send-traffic", self.engines[replica].url, *options.split(), "--ignore-eos",
             "--max-requests", "2000", "--seed", str(seed), "--phase", phase,
             "--out", self.folder / "requests.csv"], stdout=subprocess.DEVNULL))

    def wait_for_answers(self):
        for sender in self.senders:
            sender.wait()

    def send(self, options, phase="main"):
        self.begin_sending(options, phase=phase)
        self.wait_for_answers()

    def stop_recording(self):
        for process in self.senders + self.recorders:
            process.terminate()
            process.wait()
        self.recorders, self.senders = [], []

    def stop_engines(self):
        for engine in self.engines:
            engine.kill()
        self.engines = []
