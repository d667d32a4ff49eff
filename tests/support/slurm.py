"""A real Slurm cluster in a namespace. Each node's jobs see a simulated machine of its own."""

import shlex
import socket
import subprocess

from tests.support.namespace import PATH, until

PROGRAMS = ("munged", "slurmctld", "slurmd", "srun")


class Slurm:
    """`nodes` maps each name to its jobs' environment. Each node has two GPUs, as Slurm counts, unless `without`."""

    def __init__(self, namespace, folder, nodes, without=()):
        self.namespace, self.folder = namespace, folder
        self.env = {"PATH": PATH, "SLURM_CONF": str(folder / "slurm.conf")}
        self._configure(nodes, without)
        (folder / "munge.key").write_bytes(b"only for this test" * 4)
        (folder / "munge.key").chmod(0o600)
        files = (f"--{name}={folder}/munge.{name}" for name in ("socket", "pid-file", "seed-file"))
        self._start("munged", "--foreground", "--force", f"--key-file={folder}/munge.key", *files)
        until((folder / "munge.socket").exists, self._logs)
        self._start("slurmctld", "-D", "-i")
        self.daemons = {name: self._start("slurmd", "-D", "-N", name) for name in nodes}
        until(
            lambda: self.run("sinfo", "-N", "-h", "-p", "all", "-o", "%T").split() == ["idle"] * len(nodes), self._logs
        )

    def run(self, *command):
        return self.namespace.run(*command, env=self.env, stdin=subprocess.DEVNULL).stdout

    def hang(self, name):
        self.daemons[name]()[0].suspend()

    def kill(self, name):
        """Slurm goes on believing in it for minutes."""
        self.daemons[name]()[0].kill()

    def _start(self, *command):
        return self.namespace.start(*command, env=self.env, log=self.folder / f"{command[0]}{len(self._logs())}.log")

    def _logs(self):
        return list(self.folder.glob("*.log"))

    def _configure(self, nodes, without):
        folder = self.folder
        settings = f"""
            ClusterName=test
            SlurmctldHost={socket.gethostname().partition(".")[0]}(127.0.0.1)
            SlurmUser=root
            AuthInfo=socket={folder}/munge.socket
            StateSaveLocation={folder}/state
            SlurmdSpoolDir={folder}/spool-%n
            SlurmctldPidFile={folder}/slurmctld.pid
            SlurmdPidFile={folder}/%n.pid
            ProctrackType=proctrack/linuxproc
            TaskPlugin=task/none
            TaskProlog={folder}/prolog
            SelectType=select/cons_tres
            SelectTypeParameters=CR_CPU
            SlurmdParameters=config_overrides
            MailProg=/bin/true
            GresTypes=gpu
        """.split()
        for index, (name, env) in enumerate(nodes.items()):
            gpus = " Gres=gpu:h100:2" * (name not in without)
            settings.append(f"NodeName={name} NodeAddr=127.0.0.1 Port={7001 + index} CPUs=4 RealMemory=2000{gpus}")
            settings[-1] += f" Features={name},{'odd' if index % 2 else 'even'}"
            (folder / f"{name}.env").write_text("".join(f"export {key}={value}\n" for key, value in env.items()))
        first = ",".join(list(nodes)[:2])
        settings += ["PartitionName=all Nodes=ALL Default=YES", f"PartitionName=pair Nodes={first}"]
        settings += [f"PartitionName=short Nodes={first} MaxTime=10 MaxMemPerNode=700", ""]
        (folder / "slurm.conf").write_text("\n".join(settings))
        # Slurm wants a device file for each GPU, and never opens it.
        with_gpus = ",".join(name for name in nodes if name not in without)
        devices = (f"NodeName={with_gpus} Name=gpu Type=h100 File=/dev/{name}\n" for name in ("null", "zero"))
        (folder / "gres.conf").write_text("".join(devices))
        (folder / "prolog").write_text(f'#!/bin/sh\nexec /bin/cat {shlex.quote(str(folder))}/"$SLURMD_NODENAME".env\n')
        (folder / "prolog").chmod(0o755)
