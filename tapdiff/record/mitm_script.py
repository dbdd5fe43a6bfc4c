"""The recorder for stock mitmproxy: mitmdump -s "$(tapdiff record --script-path)" --set tapdiff_capture=FOLDER"""

from tapdiff.tap.recorder.script import Script

addons = [Script()]
