// Command tool prints the path of each named program, installing its pinned version first if need be.
package main

import (
	"fmt"
	"os"

	"github.com/pinwatch/pinwatch/tests/internal/tools"
)

func main() {
	for _, name := range os.Args[1:] {
		path, err := tools.Find(name)
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		fmt.Println(path)
	}
}
