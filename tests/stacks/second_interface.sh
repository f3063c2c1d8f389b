#!/bin/sh
# Runs a command inside `python -m rayvive.isolation`, with an interface besides loopback that leads nowhere.
# The host is named by that interface's address, which Ray then takes for its own.
set -eu
ip link add outer type veth peer name inner
ip address add 192.0.2.1/24 dev outer
ip link set inner up
ip link set outer up
python3 -c 'import socket; socket.sethostname("192.0.2.1")'
exec "$@"
