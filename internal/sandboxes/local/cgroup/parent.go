package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

var (
	legacyControllers  = []string{"cpu", "cpuacct", "freezer", "memory", "pids"}
	unifiedControllers = []string{"cpu", "memory", "pids"}
)

// ownLeaf is where this process moves in version 2, which lets no group have both processes and limited children.
const ownLeaf = "headway-gateway"

// NewParent makes a group for others to be made in, inside this process's own where it can.
func NewParent(name string, weight int) (Group, error) {
	mounts, _ := os.ReadFile("/proc/self/mountinfo") // without them, none is found
	memberships, _ := os.ReadFile("/proc/self/cgroup")
	own, top := locate(string(mounts), string(memberships))
	if own == nil {
		return nil, errors.New("no cgroups with the controllers cpu, memory and pids are mounted")
	}
	if own.isUnified() {
		var err error
		if own, err = roomInUnified(own, top); err != nil {
			return nil, err
		}
	}
	parent := own.Child(name)
	if err := parent.Make(); err != nil {
		return nil, err
	}
	if parent.isUnified() {
		return parent, errors.Join(parent.delegate(), parent.weigh(weight))
	}
	return parent, parent.weigh(weight)
}

// locate finds this process's group, and the topmost that it sees. Version 1 wins where it has the controllers.
func locate(mountinfo, memberships string) (own, top Group) {
	paths := map[string]string{}
	for line := range strings.Lines(memberships) {
		if parts := strings.SplitN(strings.TrimSpace(line), ":", 3); len(parts) == 3 {
			for controller := range strings.SplitSeq(parts[1], ",") {
				paths[controller] = parts[2]
			}
		}
	}
	legacy := Group{}
	for line := range strings.Lines(mountinfo) {
		before, after, _ := strings.Cut(line, " - ")
		mount, system := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(system) < 3 {
			continue
		}
		folderOf := func(controller string) string {
			root, point := mount[3], mount[4]
			if below, err := filepath.Rel(root, paths[controller]); err == nil && filepath.IsLocal(below) {
				return filepath.Join(point, below)
			}
			return point
		}
		if system[0] == "cgroup2" && own == nil {
			own, top = Group{unified: folderOf("")}, Group{unified: mount[4]}
		}
		for controller := range strings.SplitSeq(system[2], ",") {
			if system[0] == "cgroup" && slices.Contains(legacyControllers, controller) && legacy[controller] == "" {
				legacy[controller] = folderOf(controller)
			}
		}
	}
	if len(legacy) == len(legacyControllers) {
		return legacy, nil
	}
	return own, top
}

// roomInUnified returns a group whose children can have limits. It changes one only if this process is alone in it.
func roomInUnified(own, top Group) (Group, error) {
	if filepath.Base(own[unified]) == ownLeaf {
		own = own.Parent()
	}
	if own.lists("cgroup.subtree_control") {
		return own, nil
	}
	if own.lists("cgroup.controllers") && slices.Equal(fieldsOf(own.path("cgroup.procs")), []string{strconv.Itoa(os.Getpid())}) {
		leaf := own.Child(ownLeaf)
		return own, errors.Join(leaf.Make(), leaf.Add(os.Getpid()), own.delegate())
	}
	if top.lists("cgroup.subtree_control") {
		return top, nil
	}
	return nil, fmt.Errorf("%s lacks the controllers cpu, memory and pids, or has other processes in it", own[unified])
}

func (g Group) lists(file string) bool {
	listed := fieldsOf(g.path(file))
	return !slices.ContainsFunc(unifiedControllers, func(name string) bool { return !slices.Contains(listed, name) })
}

func (g Group) delegate() error {
	return g.write("cgroup.subtree_control", "+"+strings.Join(unifiedControllers, " +"))
}
