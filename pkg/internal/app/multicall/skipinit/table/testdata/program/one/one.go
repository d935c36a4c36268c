package one

import "os"

var Ran = len(os.Args) > 0
