package launch

import (
	"maps"
	"net"
	"slices"
	"strings"
)

// Command returns the replica's arguments and its own variables, for listening at that host and port.
func (r *Replica) Command(listen string) (args, env []string) {
	host, port, _ := net.SplitHostPort(listen)
	fill := strings.NewReplacer("{host}", host, "{port}", port).Replace
	for _, word := range r.Pool.Launch.Command {
		args = append(args, fill(word))
	}
	if len(r.Devices) > 0 {
		env = append(env, "CUDA_VISIBLE_DEVICES="+strings.Join(r.Devices, ","))
	}
	for _, name := range slices.Sorted(maps.Keys(r.Pool.Launch.Env)) {
		env = append(env, name+"="+fill(r.Pool.Launch.Env[name]))
	}
	return args, env
}
