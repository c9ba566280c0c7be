"""Check that each recorded field and enumerator is as it was. abidiff overlooks those of a struct that may grow.

python abi/members.py OLD.abi NEW.abi
"""

import sys
from xml.etree import ElementTree


def members(path: str) -> set[str]:
    root, found = ElementTree.parse(path), set()
    for struct in root.iter("class-decl"):
        for member in struct.iterfind("data-member"):
            name, kind, offset = member[0].get("name"), member[0].get("type-id"), member.get("layout-offset-in-bits")
            found.add(f"{struct.get('name')}.{name}, of type {kind} at bit {offset}")
    return found | {f"{item.get('name')} = {item.get('value')}" for item in root.iter("enumerator")}


if __name__ == "__main__":
    sys.exit("\n".join(f"changed or gone: {lost}" for lost in sorted(members(sys.argv[1]) - members(sys.argv[2]))) or 0)
