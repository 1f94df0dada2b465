"""JSON Schema as pydantic writes it, with what a form needs to know besides."""

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema


class FormSchema(GenerateJsonSchema):
    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        """Mark a Decimal, which would otherwise look like `float | str`."""
        written = super().decimal_schema(schema)
        for member in written.get("anyOf", [written]):
            member["format"] = "decimal"
        return written

    def enum_schema(self, schema: core_schema.EnumSchema) -> JsonSchemaValue:
        """Name the members of an enum whose values are not words, under the key that OpenAPI's tools read."""
        written = super().enum_schema(schema)
        if not all(isinstance(member.value, str) for member in schema["members"]):
            written["x-enum-varnames"] = [member.name for member in schema["members"]]
        return written
