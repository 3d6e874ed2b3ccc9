"""XML parsing that rejects entity declarations."""

from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from netstrata.common.errors import InputError
from netstrata.common.text import TRUNCATED_FILE_HINT


def parse_xml(content: bytes | str, origin: str) -> Element:
    """Parse the `content` of the XML file named `origin`, without namespaces in its tags."""
    try:
        root: Element = ElementTree.fromstring(content)
    except DefusedXmlException:
        raise InputError(
            f"{origin}: the XML declares entities, which can expand without limit. "
            "Substitute their text, and remove the DOCTYPE."
        ) from None
    except (ParseError, LookupError, ValueError) as error:
        raise InputError(f"{origin}: not valid XML: {error}. {TRUNCATED_FILE_HINT}") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root
