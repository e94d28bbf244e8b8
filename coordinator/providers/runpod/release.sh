#!/bin/sh
# How a pod ends its own bill, with the key that RunPod gives it: `release stop` or `release destroy`.
# `release mark WORD` leaves a word for its name, as a listing does not tell why a pod has stopped.
#
# The lines that are put before it set these:
: "${api:?}" "${name:?}"
cd "$(dirname "$0")" || exit
own=/root/.dtrain-pod
id=$(cat $own/id)

# METHOD PATH BODY. Prints the reply. The key stays out of command lines and variables.
call() {
    if command -v curl >/dev/null; then
        sed 's/.*/header = "Authorization: Bearer &"/' $own/key |
            curl -fsS -m 30 -K - -X "$1" -H 'Content-Type: application/json' -d "$3" "$api$2"
    else
        python3 -c 'import sys; from urllib.request import Request, urlopen
verb, url, body = sys.argv[1:]
headers = {"Authorization": "Bearer " + input(), "Content-Type": "application/json", "User-Agent": "dtrain"}
print(urlopen(Request(url, body.encode(), headers, method=verb), timeout=30).read().decode())
' "$1" "$api$2" "$3" <$own/key
    fi
}

# FIELD SELECTION. GraphQL answers 200 to what it refuses.
mutate() {
    reply=$(call POST /graphql "{\"query\":\"mutation{$1(input:{podId:\\\"$id\\\"})$2}\"}") || return
    case $reply in *'"errors"'*) echo "$reply" >&2 && false ;; esac
}

# A full disk must not keep the pod from stopping, so nothing waits on this.
tell() {
    echo "$*"
    echo "$(date -u +%FT%TZ) $*" >>release.log
}

# An edit may restart a pod, so the name changes only now, once, and boot.sh would carry on.
rename() {
    word=$(cat last-word 2>/dev/null) && mv last-word stopping || return
    call PATCH "/v2/pods/$id" "{\"name\":\"$name:$word\"}" >/dev/null
}

case $1 in
mark)
    echo "$2" >last-word
    exit
    ;;
destroy)
    set -- destroy DELETE '' '' podTerminate ''
    ;;
*)
    if ! sh shelter; then
        tell 'a stop would erase results that the volume cannot take, so the pod STILL BILLS'
        exit 1
    fi
    rename
    rm -f stopping
    set -- stop POST /action '{"action":"stop"}' podStop '{id}'
    ;;
esac
tell "asking RunPod to $1 the pod"
sync
if call "$2" "/v2/pods/$id$3" "$4" >/dev/null; then
    tell "REST has agreed to $1 it"
    exit 0
fi
tell 'REST has not agreed, so GraphQL is asked'
sync
if mutate "$5" "$6"; then
    tell "GraphQL has agreed to $1 it"
    exit 0
fi
tell 'GraphQL has not agreed either, and the pod STILL BILLS'
exit 1
