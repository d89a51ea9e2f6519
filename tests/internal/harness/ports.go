package harness

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
)

var reservations struct {
	sync.Mutex
	held []net.PacketConn
}

// FreeAddress returns a loopback host:port on which nothing listens, and which stays the caller's.
func FreeAddress(t T) string {
	t.Helper()
	port, err := reservePort()
	must(t, err, "reserve a port")
	return loopback(port)
}

// reservePort picks a TCP port below the range that the system hands out, so that no outgoing
// connection takes it before its server binds it or while that server is down. Holding the UDP
// port of the same number keeps other harnesses on this machine off it until this process ends.
func reservePort() (int, error) {
	for range 1000 {
		port := 12000 + rand.IntN(20000)
		claim, err := net.ListenPacket("udp", loopback(port))
		if err != nil {
			continue
		}
		probe, err := net.Listen("tcp", loopback(port))
		if err != nil {
			claim.Close()
			continue
		}
		probe.Close()
		reservations.Lock()
		reservations.held = append(reservations.held, claim)
		reservations.Unlock()
		return port, nil
	}
	return 0, errors.New("no free port on 127.0.0.1")
}

func reservePorts(n int) ([]int, error) {
	ports := make([]int, n)
	for i := range ports {
		var err error
		if ports[i], err = reservePort(); err != nil {
			return nil, err
		}
	}
	return ports, nil
}

func loopback(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }
