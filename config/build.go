package config

import "runtime/debug"

// version is stamped by the linker in a release build.
var version string

// BuildVersion returns the stamped version, else the module's, else "dev".
func BuildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "dev"
}
