#!/bin/sh
printf "%s\n" "$@"
exit 7
