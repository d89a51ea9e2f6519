package advice

import "github.com/pinwatch/pinwatch/internal/incident"

func (p *planner) forLimit() {
	const orCloud = " On Temporal Cloud, ask its support"
	switch p.Limit.Name {
	case incident.DeploymentLimit:
		p.command("Find the deployments that are no longer used, and delete them", p.server.line("pinwatch versions"))
		p.advise("Or raise the server's matching.maxDeployments, and inventory.deploymentLimit with it." + orCloud)
		return
	case incident.QueueLimit:
		p.advise("Roll out a new build, which starts with no queues. If each pod polls a queue of its own, every new pod adds one")
		p.advise("Or raise the server's matching.maxTaskQueuesInDeploymentVersion, and inventory.queueLimit with it." + orCloud)
		return
	}
	p.command("See what holds each old version open, then let those runs finish, or move them", p.server.line("pinwatch versions", "--deployment-name", p.Deployment))
	if p.Limit.Name == incident.ControllerLimit {
		p.advise("Or raise the worker controller's limit on versions that are ineligible for deletion, and inventory.controllerLimit with it")
	} else {
		p.advise("Or raise the server's matching.maxVersionsInDeployment, and inventory.versionLimit with it." + orCloud)
	}
}
