"""Types in the styles that apps write, for the tests of values."""

import dataclasses
import enum
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

from pydantic import (
    AfterValidator,
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    PrivateAttr,
    Secret,
    SecretStr,
    computed_field,
    field_serializer,
    model_validator,
)

T = TypeVar("T")
PDF = b"%PDF\xe2\xe3"
INF = float("inf")


class Approved(BaseModel):
    by: str | None = None


class Rejected(BaseModel):
    by: str | None = None


class Escalated(Approved):
    to: str = "board"


class Basket(BaseModel):
    discount: int = Field(0, serialization_alias="discountCents")
    coupon: str = Field("", validation_alias="couponCode")


class Strict(BaseModel, strict=True, extra="forbid"):
    cents: int = Field(serialization_alias="amount")
    due: date
    link: HttpUrl
    folder: Path
    scan: bytes = b""


class Contact(BaseModel):
    name: str
    phone: str | None = None


class Invoice(BaseModel, extra="forbid"):
    net: int

    @computed_field
    def gross(self) -> int:
        return self.net * 2


class Login(BaseModel):
    user: str
    password: Annotated[SecretStr, Field(min_length=3)]
    pin: Secret[int] | None = None
    key: SecretStr | None = Field(None, validation_alias=AliasPath("keys", 0))


class Cents(BaseModel):
    amount: Annotated[int, AfterValidator(lambda amount: amount * 100)]


class Rounded(BaseModel):
    share: float

    @field_serializer("share")
    def two_places(self, share):
        return round(share, 2)


class Hidden(BaseModel):
    note: str = Field("", exclude=True)
    lock: Any = Field(None, exclude=True)


class Indexed(BaseModel):
    by: str | None = None
    _upper: str = PrivateAttr("")

    @model_validator(mode="after")
    def index(self):
        self._upper = (self.by or "").upper()
        return self


class Box(BaseModel, Generic[T]):
    content: T


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    decision: Approved | Rejected


class Tree(BaseModel):
    data: bytes
    children: list["Tree"] = []


class Colour(enum.StrEnum):
    RED = "red"


@dataclasses.dataclass(frozen=True, slots=True)
class Point:
    x: float
    day: date | None = None
