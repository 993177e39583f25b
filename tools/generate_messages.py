"""Write the code and the comments of the messages in proto/, under the checkout or a folder."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto, FileDescriptorSet

ROOT = Path(__file__).parent.parent
# The OpenAPI schema's descriptions.
COMMENTS = "services/gateway/tensormill_gateway/rest/comments.json"


def protoc(files: Sequence[Path], *flags: str) -> None:
    command = [sys.executable, "-m", "grpc_tools.protoc", "-Iproto", *flags, *map(str, files)]
    subprocess.run(command, cwd=ROOT, check=True)


def comments(file: FileDescriptorProto) -> Iterator[tuple[str, str]]:
    """Yield the comment above each message and each field, by name."""
    for place in file.source_code_info.location:
        path = list(place.path)
        if place.leading_comments and path[:1] == [FileDescriptorProto.MESSAGE_TYPE_FIELD_NUMBER]:
            message, text = file.message_type[path[1]], " ".join(place.leading_comments.split())
            if len(path) == 2:
                yield message.name, text
            elif len(path) == 4 and path[2] == DescriptorProto.FIELD_FIELD_NUMBER:
                yield f"{message.name}.{message.field[path[3]].name}", text


def main(root: Path) -> None:
    protos = sorted(path.relative_to(ROOT) for path in ROOT.glob("proto/**/*.proto"))
    services = [path for path in protos if "\nservice " in (ROOT / path).read_text()]
    for folder in root / "src", (root / COMMENTS).parent:
        folder.mkdir(parents=True, exist_ok=True)
    protoc(protos, f"--python_out={root / 'src'}", f"--pyi_out={root / 'src'}")
    protoc(services, f"--grpc_python_out={root / 'src'}")
    with tempfile.NamedTemporaryFile() as described:
        protoc(protos, "--include_source_info", f"--descriptor_set_out={described.name}")
        files = FileDescriptorSet.FromString(Path(described.name).read_bytes()).file
    found = dict(comment for file in files for comment in comments(file))
    (root / COMMENTS).write_text(json.dumps(found, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else ROOT)
