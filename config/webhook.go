package config

// Webhook is where the API server sends labelled objects.
type Webhook struct {
	// Listen is its address. Without one, objects must be created suspended or gated.
	Listen string `yaml:"listen"`
}

func (c *Config) checkWebhook(k *checker) {
	listen := c.Capacity.Cluster.Webhook.Listen
	k.require(listen == "" || isHostPort(listen), "capacity.cluster.webhook.listen", "%q is not an address such as :9443", listen)
}
