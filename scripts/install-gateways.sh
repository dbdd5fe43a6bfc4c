#!/bin/sh
# Install real gateways under build/gateways, for tests/gateways. Needs no root, and changes nothing outside build/.
#
#     scripts/install-gateways.sh litellm nginx llama-server
set -eu
cd "$(dirname "$0")/.."

# The tests assert these versions' faults, which a later one may mend.
LITELLM='litellm[proxy]==1.108.22'
LLAMA_CPP='llama.cpp=9222=cpu*'

PYTHON=.venv/bin/python
INTO=$PWD/build/gateways

refuse() {
    echo "$1" >&2
    exit 2
}

# environment NAME REQUIREMENT...
environment() {
    folder=$INTO/$1
    shift
    [ "$(cat "$folder/.installed" 2>/dev/null)" != "$*" ] || return 0
    echo "Installing $* into $folder"
    "$PYTHON" -m venv --clear --without-pip "$folder"
    "$PYTHON" -m uv pip install --quiet --python "$folder/bin/python" "$@" # pip takes minutes over LiteLLM
    echo "$*" >"$folder/.installed"
}

# Debian's package is unpacked, not installed: installing it would start a server on port 80.
unpack_nginx() (
    echo "Unpacking nginx into $INTO/nginx"
    command -v apt-get >/dev/null || refuse "nginx is not installed. Install it, and run this again."
    mkdir -p "$INTO/apt/lists/partial" && cd "$INTO/apt"
    set -- -qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o Acquire::Retries=3 \
        -o "APT::Sandbox::User=$(id -un)"
    apt-get "$@" update
    apt-get "$@" download nginx
    dpkg-deb --extract nginx_*.deb "$INTO/nginx"
    rm -rf "$INTO/apt"
)

install_nginx() {
    program=$(PATH=$INTO/nginx/usr/sbin:$PATH:/usr/sbin command -v nginx) || {
        unpack_nginx
        program=$INTO/nginx/usr/sbin/nginx
    }
    "$program" -v
    ln -sf "$program" "$INTO/bin/nginx"
}

install_llama_server() {
    if [ ! -x "$INTO/llama/bin/llama-server" ]; then
        command -v micromamba >/dev/null || refuse "llama-server comes from conda-forge: install micromamba first."
        echo "Installing $LLAMA_CPP into $INTO/llama"
        micromamba create --quiet --yes --prefix "$INTO/llama" --override-channels --channel conda-forge "$LLAMA_CPP"
    fi
    ln -sf "$INTO/llama/bin/llama-server" "$INTO/bin/llama-server"
    if [ ! -f "$INTO/model.gguf" ]; then
        environment converter gguf huggingface_hub ml_dtypes safetensors
        HF_HUB_DISABLE_TELEMETRY=1 "$INTO/converter/bin/python" scripts/convert_model.py "$INTO/model.part"
        mv "$INTO/model.part" "$INTO/model.gguf"
    fi
}

mkdir -p "$INTO/bin"
for gateway in "$@"; do
    case $gateway in
    litellm)
        environment litellm "$LITELLM"
        ln -sf "$INTO/litellm/bin/litellm" "$INTO/bin/litellm"
        ;;
    nginx) install_nginx ;;
    llama-server) install_llama_server ;;
    *) refuse "There is no gateway named $gateway: choose from litellm, nginx and llama-server." ;;
    esac
done
