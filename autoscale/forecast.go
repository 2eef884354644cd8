package autoscale

import "math"

// A forecast follows the rate of work over several lengths of time. The short ones see a change first, and are
// believed as far as they stand out from the noise of single requests.
type forecast struct {
	windows [7]window
	price   float64 // of a usual request
	priced  int
}

// A window is an exponential average of work for each second, and its variance if requests came at random.
type window struct{ rate, variance float64 }

// span returns a window's seconds. None is shorter than a few requests' work, or a clump would look like a flood.
func (f *forecast) span(i int) float64 { return max(Short*math.Exp2(float64(i-1)), 8*f.price) }

func (f *forecast) add(elapsed float64, o Observation) {
	const memory = 256
	if f.priced = min(f.priced+o.Priced, max(memory, o.Priced)); o.Priced > 0 {
		f.price += (o.Work - f.price*float64(o.Priced)) / float64(f.priced)
	}
	work := o.Work + f.price*float64(o.Requests-o.Priced)
	for i := range f.windows {
		w, span := &f.windows[i], f.span(i)
		kept := math.Exp(-elapsed / span)
		w.rate = kept*w.rate + work/span*(1+kept)/2
		w.variance = kept*kept*w.variance + 2*work*f.price/(span*span) // prices vary about as much as they are large
	}
}

// predict returns the rate now, and the highest that is expected within that many seconds.
func (f *forecast) predict(ahead float64) (now, coming float64) {
	for i, w := range f.windows[:len(f.windows)-1] {
		if f.span(i) > Long && i > 0 {
			break
		}
		noise, slower := math.Sqrt(w.variance), f.windows[i+1]
		// An average lags a ramp by its span, so two of them give the slope.
		slope := max(w.rate-slower.rate-TrendZ*noise, 0) / max(f.span(i+1)-f.span(i), f.span(i))
		now = max(now, w.rate-noise)
		coming = max(coming, w.rate-noise+slope*(f.span(i)+Ahead*min(ahead, 4*f.span(i))))
	}
	return now, coming
}
