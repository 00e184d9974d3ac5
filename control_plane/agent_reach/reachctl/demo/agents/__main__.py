"""Runs one demo agent, beside the sidecar at REACH_URL."""

import argparse
import importlib

from agent_reach.reachctl.demo.agents import AGENTS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("agent", choices=[name for name, _, _ in AGENTS])
importlib.import_module(f"{__package__}.{parser.parse_args().agent}").main()
