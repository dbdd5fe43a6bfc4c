"""The recorder for stock mitmproxy: mitmdump -s "$(tapdiff record --script-path)" --set tapdiff_capture=FOLDER"""

from tap.recorder.script import Script

addons = [Script()]
