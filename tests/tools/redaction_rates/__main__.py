"""How many generated secrets leak, and how much is hidden in manifests that hold few.

    python -m tests.tools.redaction_rates [FOLDER...]

Each shape in shapes.yaml is tried with each generator. A secret leaks if half of it is left in a row.
For the YAML files under the folders, it lists each string that loses something, for a reader to judge.
"""

import base64
import json
import random
import string
import sys
from pathlib import Path

import yaml

from tests.recording.exchanges import HIDDEN, cart, examine
from tests.redaction.made_up import ALNUM
from tests.redaction.test_kinds import fill


def _choices(alphabet, length):
    return lambda rng: "".join(rng.choices(alphabet, k=length))


GENERATORS = {
    "16 letters and digits": _choices(ALNUM, 16),
    "22 letters and digits": _choices(ALNUM, 22),
    "32 letters and digits": _choices(ALNUM, 32),
    "24 small letters and digits": _choices(string.ascii_lowercase + string.digits, 24),
    "20 with symbols": _choices(ALNUM + "!@#$%^&*", 20),
    "16 bytes in hex": lambda rng: rng.randbytes(16).hex(),
    "32 bytes in hex": lambda rng: rng.randbytes(32).hex(),
    "18 bytes in base64": lambda rng: base64.b64encode(rng.randbytes(18)).decode(),
    "32 bytes in base64": lambda rng: base64.b64encode(rng.randbytes(32)).decode(),
    "32 bytes in URL-safe base64": lambda rng: base64.urlsafe_b64encode(rng.randbytes(32)).decode()[:-1],
}


def shapes():
    groups = yaml.safe_load(Path(__file__).with_name("shapes.yaml").read_text())
    return [{"file": each} if isinstance(each, str) else each for group in groups.values() for each in group]


def leaks(seed):
    """The generator and the shape of each try that leaked."""
    rng = random.Random(seed)
    for shape in shapes():
        for name, generate in GENERATORS.items():
            secret = generate(rng)
            recorded, half = examine(cart(fill(shape, secret))).text.decode(), len(secret) // 2
            if any(secret[start : start + half] in recorded for start in range(half + 1)):
                yield name, shape


def strings(sent, recorded, path=""):
    """The path of each string, with what was sent and what is recorded."""
    if isinstance(sent, str):
        yield path, sent, recorded
    elif isinstance(sent, dict):
        for (key, value), other in zip(sent.items(), recorded.values(), strict=True):
            yield from strings(value, other, f"{path}.{key}")
    elif isinstance(sent, list):
        for value, other in zip(sent, recorded, strict=True):
            yield from strings(value, other, path)


def manifests(folder):
    for file in sorted(Path(folder).rglob("*.y*ml")):
        try:
            documents = json.loads(json.dumps(list(yaml.load_all(file.read_bytes(), yaml.CBaseLoader))))
        except (yaml.YAMLError, TypeError):
            continue  # a template
        yield from (each for each in documents if isinstance(each, dict))


def main(folders):
    leaked = list(leaks(seed=1))
    for name, shape in leaked:
        print(f"leak: {name}: {shape}")
    print(f"{len(leaked)} of {len(shapes()) * len(GENERATORS)} secrets leaked, from {len(shapes())} shapes")
    for folder in folders:
        found = [each for sent in manifests(folder) for each in strings(sent, examine(sent).request)]
        hits = [(path, sent, recorded) for path, sent, recorded in found if sent != recorded]
        for path, sent, recorded in hits:
            start = max(0, recorded.find(HIDDEN) - 30)
            print(f"hit: {path[-50:]}: {sent[start : start + 90]!r} -> {recorded[start : start + 50]!r}")
        print(f"{len(hits)} of {len(found)} strings in {folder} lost something")


if __name__ == "__main__":
    main(sys.argv[1:])
