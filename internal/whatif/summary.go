package whatif

import (
	"cmp"
	"maps"
	"slices"
)

// A Summary sums up a play. A wait is a job's end less its arrival and its duration, in seconds.
type Summary struct {
	Group
	Unfinished int `json:"unfinished"`
	// Busy is the share of GPUs in use, over the time up to the last arrival in which any job waits. It is absent if none does.
	Busy          *float64 `json:"gpus_busy,omitempty"`
	Evictions     int      `json:"evictions"`
	MostEvictions int      `json:"most_evictions_of_one_job"`
	End           float64  `json:"end"`
	// Gangs are the jobs of several members.
	Gangs  Group   `json:"gangs"`
	Queues []Group `json:"queues"`
}

// A Group is some of the jobs that finished.
type Group struct {
	Queue       string  `json:"queue,omitempty"`
	Jobs        int     `json:"jobs"`
	GPUHours    float64 `json:"gpu_hours"`
	MeanWait    float64 `json:"mean_wait"`
	LongestWait float64 `json:"longest_wait"`
}

func (g *Group) add(job Job, wait float64) {
	g.Jobs, g.GPUHours, g.LongestWait = g.Jobs+1, g.GPUHours+job.size()*job.Duration/3600, max(g.LongestWait, wait)
	g.MeanWait += (wait - g.MeanWait) / float64(g.Jobs)
}

func (j Job) size() float64 { return float64(j.Members) * j.GPUs }

// Summarize is for a cluster of that many GPUs.
func Summarize(jobs []Job, fates []Fate, gpus float64) (s Summary) {
	queues := map[string]*Group{}
	for i, job := range jobs {
		runs := fates[i].Runs
		if fates[i].Problem != "" {
			s.Unfinished, s.Evictions = s.Unfinished+1, s.Evictions+len(runs)
			continue
		}
		end := runs[len(runs)-1][1]
		s.End, s.Evictions, s.MostEvictions = max(s.End, end), s.Evictions+len(runs)-1, max(s.MostEvictions, len(runs)-1)
		queues[job.Queue] = cmp.Or(queues[job.Queue], &Group{Queue: job.Queue})
		wait := max(end-job.At-job.Duration, 0)
		s.add(job, wait)
		if queues[job.Queue].add(job, wait); job.Members > 1 {
			s.Gangs.add(job, wait)
		}
	}
	s.Queues, s.Busy = []Group{}, busy(jobs, fates, gpus)
	for _, name := range slices.Sorted(maps.Keys(queues)) {
		s.Queues = append(s.Queues, *queues[name])
	}
	return s
}

func busy(jobs []Job, fates []Fate, gpus float64) *float64 {
	type change struct {
		at, used float64
		waiting  int
	}
	var changes []change
	var lastArrival, last, used, usedSeconds, seconds float64
	for i, job := range jobs {
		lastArrival = max(lastArrival, job.At)
		from := job.At
		for _, run := range fates[i].Runs {
			changes = append(changes, change{from, 0, 1}, change{run[0], job.size(), -1}, change{run[1], -job.size(), 0})
			from = run[1]
		}
	}
	slices.SortFunc(changes, func(a, b change) int { return cmp.Compare(a.at, b.at) })
	waiting := 0
	for _, c := range changes {
		if span := min(c.at, lastArrival) - last; waiting > 0 && span > 0 {
			usedSeconds, seconds = usedSeconds+used*span, seconds+span
		}
		last, used, waiting = c.at, used+c.used, waiting+c.waiting
	}
	if seconds == 0 {
		return nil
	}
	return new(usedSeconds / seconds / gpus)
}
