package config

import (
	"errors"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const defaultTemporalPort = "7233"

// NormalizeAddress returns a Temporal server's address as host:port: without a
// scheme, in lower case, with IPv6 in its shortest form, and with port 7233 if
// it had none. The error does not repeat the address, which may hold a password.
func NormalizeAddress(s string) (string, error) {
	_, address, err := splitAddress(s)
	return address, err
}

var hostName = regexp.MustCompile(`^[a-z0-9_][a-z0-9_-]{0,62}(\.[a-z0-9_-]{1,63})*\.?$`)

func splitAddress(s string) (scheme, address string, err error) {
	invalid := func(cause string) (string, string, error) {
		return "", "", errors.New("the address " + cause + "; write host:port, as in temporal-frontend.temporal:7233")
	}
	rest := strings.TrimSpace(s)
	if before, after, found := strings.Cut(rest, "://"); found {
		scheme, rest = strings.ToLower(before), strings.TrimPrefix(after, "/")
		if !slices.Contains([]string{"http", "https", "grpc", "grpcs", "tcp", "dns", "passthrough"}, scheme) {
			return invalid("has an unknown scheme")
		}
	}
	switch rest = strings.TrimSuffix(rest, "/"); {
	case rest == "":
		return invalid("is missing")
	case strings.Contains(rest, "@"):
		return invalid("holds a user name or password")
	case strings.ContainsAny(rest, "/?#"):
		return invalid("has a path, like that of the web UI")
	}
	host, port, err := net.SplitHostPort(rest)
	if err != nil {
		host, port = rest, defaultTemporalPort
		if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
			host = host[1 : len(host)-1]
		}
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 {
		return invalid("has a port that is not a number from 1 to 65535")
	}
	if ip, err := netip.ParseAddr(host); err == nil && (ip.Zone() == "" || hostName.MatchString(ip.Zone())) {
		host = ip.String()
	} else if host = strings.ToLower(host); len(host) > 254 || !hostName.MatchString(host) {
		return invalid("has no valid host name")
	}
	return scheme, net.JoinHostPort(host, strconv.FormatUint(number, 10)), nil
}
