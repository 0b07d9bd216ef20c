"""Serves as a Blender does: `SECONDS LINE` prints the line, is silent that long, and answers any call."""

import os
import sys
import time

from groundtrace.jobs.child_process import serve, shared_folder
from groundtrace.synth.runs import blender_messages


def call(name):
    print(sys.argv[2], flush=True)
    time.sleep(float(sys.argv[1]))
    blender_messages.write(shared_folder() / blender_messages.FILE, dict(os.environ))


serve({"call": call})
