"""The zoo: models of the kinds that people deploy, as their exporters write them. zoo_maker.py makes the files."""

import json
import os
import sys
from pathlib import Path
from typing import Any, TypeAlias

from harness import FOLDER
from workloads import Network

Entry: TypeAlias = dict[str, Any]
ENTRIES: dict[str, Entry] = json.loads(Path(__file__).with_suffix(".json").read_text())
ZOO = Path(os.environ.get("DIABOLO_ZOO") or FOLDER / "zoo")


def zoo_network(name: str) -> Network:
    ports = ENTRIES[name]["inputs"]
    inputs = {port: (dtype, tuple(shape)) for port, (dtype, shape, _) in ports.items()}
    return Network(name, ZOO / f"{name}.onnx", inputs, {port: kind for port, (_, _, kind) in ports.items()})


def found_in_zoo(names: list[str]) -> list[Network]:
    networks = list(map(zoo_network, names))
    if missing := [network.name for network in networks if not network.path.exists()]:
        print(f"{ZOO} lacks {', '.join(missing)}, which zoo_maker.py makes", file=sys.stderr)
    return [network for network in networks if network.name not in missing]


def float_zoo() -> list[Network]:
    return found_in_zoo([name for name, entry in ENTRIES.items() if not {"int8_of", "is_twin"} & entry.keys()])


def int8_zoo() -> list[tuple[Network, Network]]:
    """Each with the float model that it was made from."""
    networks = found_in_zoo([name for name, entry in ENTRIES.items() if "int8_of" in entry])
    return [(network, zoo_network(ENTRIES[network.name]["int8_of"])) for network in networks]
