"""Names a reading option in a message in the way that the caller would set it."""

import re
from enum import Enum

_FLAG = re.compile("--([a-z-]+)")
# The two flags that set the parameter `header`.
_HEADER_ARGUMENTS = {"header": "header=True", "no-header": "header=False"}


class OptionStyle(Enum):
    """How messages name an option. Each value is the template for the option's name.

    A message is written with command-line flags, as are those of `FieldParser.describe_invalid`,
    and is passed through `render`. The style belongs to one `ReadOptions` and its reader, so
    threads that read different files share no state.
    """

    # For the command line.
    FLAG = "--{}"
    # For a caller of `read_table`.
    PARAMETER = "the {} parameter"
    # For a caller of an estimator, which has no such parameter itself.
    QUALIFIED_PARAMETER = "the {} parameter of ppcrs.datasets.read_table"

    def render(self, text: str) -> str:
        """Return `text` with each flag, such as `--skip-rows`, named in this style.

        `text` must not include a path or any content of a file, which may resemble a flag.
        """
        return text if self is OptionStyle.FLAG else _FLAG.sub(self._name_parameter, text)

    def _name_parameter(self, flag: re.Match[str]) -> str:
        return _HEADER_ARGUMENTS.get(flag[1]) or self.value.format(flag[1].replace("-", "_"))
