"""Versioned JSON documents. Every format that we store says what it is and which version."""

import json
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ValidationError

from touchstone_core.errors import UserError
from touchstone_core.store.atomic import write_json


class Stored(BaseModel):
    """A subclass sets FORMAT. To change a released format, raise VERSION and extend `migrate`."""

    FORMAT: ClassVar[str]
    VERSION: ClassVar[int] = 1

    @classmethod
    def migrate(cls, body: dict[str, Any], version: int) -> dict[str, Any]:
        """Turn a document of `version` into one of `version + 1`."""
        raise UserError(f"{cls.FORMAT} has no version {version}.")

    def document(self) -> dict[str, Any]:
        return {"format": self.FORMAT, "version": self.VERSION, **self.model_dump(mode="json")}

    def save(self, path: Path) -> None:
        write_json(path, self.document())

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            content = path.read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            raise UserError(f"{path} does not exist; expected a {cls.FORMAT} file there.") from None
        return cls.parse(content, path)

    @classmethod
    def parse(cls, content: bytes, path: Path) -> Self:
        try:
            body = json.loads(content)
        except ValueError as error:
            raise UserError(f"{path} is damaged ({error}). Restore it, or delete it to redo it.") from None
        if not isinstance(body, dict) or body.pop("format", None) != cls.FORMAT:
            raise UserError(f"{path} is not a {cls.FORMAT} file.")
        version = body.pop("version", None)
        if not isinstance(version, int) or version > cls.VERSION:
            raise UserError(
                f"{path} has format version {version}, and this release reads up to {cls.VERSION}. "
                "Upgrade touchstone-gpt."
            )
        for older in range(version, cls.VERSION):
            body = cls.migrate(body, older)
        try:
            return cls.model_validate(body)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise UserError(f"{path} is damaged ({where}: {first['msg']}).") from None
