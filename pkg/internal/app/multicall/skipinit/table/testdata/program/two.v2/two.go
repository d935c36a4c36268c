package two

import "os"

var Ran int

func init() { Ran += min(len(os.Args), 1) }

func init() { Ran++ }
