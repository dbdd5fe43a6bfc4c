"""The recorder for stock mitmproxy: mitmdump -s "$(tapdiff record --script-path)" --set tapdiff_capture=FOLDER"""

from tapdiff.config import load_patterns
from tapdiff.tap.recorder.script import Script

addons = [Script(load_patterns)]
