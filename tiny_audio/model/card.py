"""The model card that goes with an export."""

import json
import textwrap
from typing import Any

CARD = """\
---
pipeline_tag: automatic-speech-recognition
library_name: tiny_audio
language: {languages}
---

# A tiny_audio speech recogniser

```python
import tiny_audio

print(tiny_audio.load("THIS_FOLDER_OR_HUB_ID").transcribe("speech.wav"))
```

`decoder/` derives from the decoder named below, whose licence applies, as do those of the front end and the data.
The validation figures chose this checkpoint, so they are optimistic; evaluate on other speakers before you quote one.

{sections}"""


def model_card(description: dict[str, Any]) -> str:
    """Settings hold users' paths and names, so they go in indented blocks, where Markdown leaves them as text."""
    sections = []
    for key in ("training", "frontend", "projector", "decoding"):
        block = textwrap.indent(json.dumps(description[key], indent=2, ensure_ascii=False), "    ")
        sections.append(f"## {key.capitalize()}\n\n{block}\n")
    languages = json.dumps(description["training"].get("languages", []))
    return CARD.format(languages=languages, sections="\n".join(sections))
