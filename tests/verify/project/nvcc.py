"""Answers the questions that tq1gen asks nvcc, for a toolkit of RELEASE that lacks what MISSING lists."""

import os
import sys

if "--version" in sys.argv:
    print(f"Cuda compilation tools, release {os.environ.get('RELEASE', '13.0')}, V13.0.88")
elif "--list-gpu-arch" in sys.argv:
    print("compute_75\ncompute_90")
elif missing := set(sys.argv) & set(os.environ.get("MISSING", "").split()):
    sys.exit(f"cannot find {missing.pop()}")
