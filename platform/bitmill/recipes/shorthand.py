"""`recipe: quantized`, and the like: one block that spells a recipe and a low-bit method."""

from typing import Any, ClassVar, Self

from pydantic import create_model, model_validator

from bitmill.config.settings import Component
from bitmill.recipes.low_bit import LowBit
from bitmill.recipes.recipe import Recipe


class Shorthand(Component):
    """It is only read and written. An experiment holds its two parts."""

    kinds: ClassVar[tuple[type[Recipe], type[LowBit]]]

    def parts(self) -> list[Any]:
        given = {key: getattr(self, key) for key in self.model_fields_set}
        return [kind(**{key: given[key] for key in given.keys() & kind.model_fields}) for kind in self.kinds]

    @model_validator(mode="after")
    def _has_valid_parts(self) -> Self:
        self.parts()
        return self


def shorthand(recipe: type[Recipe], method: type[LowBit]) -> type[Shorthand]:
    """It has the method's name, and the settings of both."""
    fields: dict[str, Any] = {
        key: (field.annotation, field) for key, field in (recipe.model_fields | method.model_fields).items()
    }
    summary = f"{recipe.summary()} {method.summary()}"
    both = create_model(f"{method.__name__}Recipe", __base__=Shorthand, __doc__=summary, **fields)
    both.name, both.revision, both.kinds = method.name, method.revision, (recipe, method)
    return both
