"""Live traffic into the raw log.

The addon (addon.py) only times what it forwards, and puts it in a bounded queue (outbox.py). Another process
(writer_process.py) decodes, redacts and writes it, so that neither that work nor a slow disk can delay a stream.
proxy.py assembles mitmproxy for `tapdiff record`, and script.py does the same inside mitmdump. A forward proxy
reads only what goes to a model API (model_apis.py): decryption.py decides for connections, forwarding.py for requests.
"""
