import pytest

from touchstone_slurm import ClusterProfile, Job, cancel, job_states, submit


class Run:
    """A folder of shell jobs. In them, `note WORD` records an event and `hold` waits for `release`."""

    PRELUDE = """
        cd "$1" && name=$2 attempt=${SLURM_RESTART_COUNT:-0} node=$SLURM_PROCID
        note() { echo "$*" >>"$name.events"; }
        hold() { until [[ -e released ]]; do sleep 0.3; done; }
    """

    def __init__(self, cluster, home):
        self.cluster, self.home, self.folder = cluster, home, home / "slurm"
        home.mkdir(exist_ok=True)

    def job(self, name, script="note ran", stage="data", **options):
        command = ["bash", "-c", self.PRELUDE + script, "job", str(self.home), name]
        return Job(name, stage, command=command, **options)

    def submit(self, *jobs, redo_completed=False, **profile):
        profile = {"retries": 0, "stages": {"pretrain": {"nodes": 2, "gpus_per_node": 1}}, **profile}
        done = submit(jobs, ClusterProfile(**profile), self.folder, redo_completed=redo_completed)
        return {submission.name: submission.action for submission in done}

    def events(self, name):
        path = self.home / f"{name}.events"
        return path.read_text().splitlines() if path.exists() else []

    def wait_for(self, name, event, count=1):
        self.cluster.wait_until(lambda: self.events(name).count(event) >= count)

    def release(self):
        (self.home / "released").touch()

    def id(self, name):
        return job_states(self.folder)[name].job_id

    def states(self):
        return {name: job.state for name, job in job_states(self.folder).items()}

    def end(self, seconds=120):
        self.cluster.wait_until(lambda: not {"pending", "running"} & set(self.states().values()), seconds)
        return self.states()


@pytest.fixture(scope="module")
def make_run(slurm_cluster):
    return lambda home: Run(slurm_cluster, home)


@pytest.fixture
def run(make_run, tmp_path):
    made = make_run(tmp_path)
    yield made
    cancel(made.folder)
