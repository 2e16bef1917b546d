"""Render, submit and watch Slurm jobs. Knows commands and resources, not models. Internal."""

from touchstone_slurm.checks import check_profile
from touchstone_slurm.environment import array_index
from touchstone_slurm.job import Job
from touchstone_slurm.profile import Allocation, ClusterProfile, Resources
from touchstone_slurm.rendezvous import launch_from_environment
from touchstone_slurm.scripts import render, write_scripts
from touchstone_slurm.states import JobState, job_states
from touchstone_slurm.submission import Submission, cancel, submit

__all__ = [
    "Allocation",
    "ClusterProfile",
    "Job",
    "JobState",
    "Resources",
    "Submission",
    "array_index",
    "cancel",
    "check_profile",
    "job_states",
    "launch_from_environment",
    "render",
    "submit",
    "write_scripts",
]
